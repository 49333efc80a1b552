"""Improving on the decisions in a log, with no world to ask."""
