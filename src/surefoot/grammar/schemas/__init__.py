"""JSON schemas: the grammar that holds a reply to one, and the check of what it cannot."""
