"""Dyna for discrete spaces, compiled with Numba."""
