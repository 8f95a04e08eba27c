"""The core: a `Model` takes typed requests, and gives calls whose events belong to no protocol."""
