"""The models that the server can find by name."""
