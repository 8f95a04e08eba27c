"""What llama-cpp-python's integrations expect beyond the `Llama` class."""
