"""The process that holds one model. It imports nothing of the web framework."""
