"""Events as OpenAI's dicts, for the library and the server alike."""
