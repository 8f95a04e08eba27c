"""Pictures: reading them, and laying them out as a model's tower and prompt want them."""
