"""Safetensors to GGUF. `converter` is the entry point, and is slow to import."""
