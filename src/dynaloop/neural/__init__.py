"""Dyna with a neural model. `learning_round.py` shows how the four parts fit together."""
