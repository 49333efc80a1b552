"""Built-in worlds, and adapters for Gymnasium environments."""
