"""Improving a controller against an ensemble that was fitted to logs."""
