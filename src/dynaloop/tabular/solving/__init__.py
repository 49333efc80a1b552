"""Exact solutions of an MDP."""
