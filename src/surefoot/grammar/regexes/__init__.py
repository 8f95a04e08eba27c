"""Regular expressions, as schemas and tools write them."""
