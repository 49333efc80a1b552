"""Measuring policies, and deciding whether one is better."""
