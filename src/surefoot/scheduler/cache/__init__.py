"""The engine's sequences, and what is kept of finished ones."""
