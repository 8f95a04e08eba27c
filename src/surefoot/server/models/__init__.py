"""Which models there are, and the supervision of their workers."""
