"""`surefoot doctor`. It never loads the engine itself: a child process does, and may die of it."""
