"""The core: a loaded model, which takes typed requests and gives events."""
