"""Carries a conversation's pictures through its template, and into the prompt."""
