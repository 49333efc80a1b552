"""Dyna-style reinforcement learning."""
