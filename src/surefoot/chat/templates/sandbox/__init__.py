"""Jinja's sandbox keeps a template from reaching Python. This one also keeps it from running on."""
