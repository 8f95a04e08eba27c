"""`llama_cpp.server`."""
