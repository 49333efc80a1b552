"""Recipes, run folders, checkpoints, workers and studies."""
