"""Models of a continuous world, and what works with any of them."""
