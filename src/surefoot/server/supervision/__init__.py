"""Keeps each model in a worker process, and replaces one that is lost."""
