"""llama.cpp's grammar notation, GBNF, translated into llguidance's Lark."""
