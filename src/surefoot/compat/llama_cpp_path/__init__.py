"""The search path of the installed `llama_cpp`: its modules that are too slow to import early."""
