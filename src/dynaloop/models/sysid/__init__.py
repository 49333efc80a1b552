"""Fitting models with hidden state to logs, by the error of their free-run simulation."""
