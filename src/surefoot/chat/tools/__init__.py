"""The tools that a request offers."""
