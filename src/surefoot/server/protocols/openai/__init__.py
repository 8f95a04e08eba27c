"""OpenAI's protocol, with llama-cpp-python's additions."""
