"""Recorded experience."""
