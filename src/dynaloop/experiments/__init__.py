"""Recipes, and the experiments that they describe."""
