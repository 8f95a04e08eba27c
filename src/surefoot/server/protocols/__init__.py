"""The HTTP interfaces, a folder each, and what their requests have in common."""
