"""Finds out how a template writes, by rendering made-up conversations and comparing them."""
