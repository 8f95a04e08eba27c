"""Requests as jobs, and the one loop that runs them in batches."""
