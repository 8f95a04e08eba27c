"""Sharing one context between threads, through Ctrl-C and fork."""
