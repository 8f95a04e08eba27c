"""Writes a JSON schema as GBNF, for programs that edit that text or hand it to llama.cpp."""
