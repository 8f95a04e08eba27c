"""Grammars and JSON schemas, and the matching that holds a reply to one."""
