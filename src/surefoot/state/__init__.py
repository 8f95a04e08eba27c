"""Saved states, and the caches that keep them."""
