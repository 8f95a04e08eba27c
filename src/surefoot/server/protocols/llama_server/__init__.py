"""The routes of llama.cpp's llama-server."""
