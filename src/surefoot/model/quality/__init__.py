"""Text to measure a model on, and how far two models differ on it."""
