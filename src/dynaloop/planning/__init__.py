"""Improving a policy in a model."""
