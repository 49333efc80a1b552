"""Dyna for continuous spaces."""
