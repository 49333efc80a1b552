"""The cart experiment."""
