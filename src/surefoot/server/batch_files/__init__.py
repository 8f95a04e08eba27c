"""Runs a file of requests in the format of OpenAI's Batch API."""
