"""What a run depends on besides its recipe, and whether any of that has changed."""
