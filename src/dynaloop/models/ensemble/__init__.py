"""An ensemble of neural networks, in JAX."""
