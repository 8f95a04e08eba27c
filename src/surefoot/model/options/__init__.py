"""Each load and sampling option, declared once. Keywords, flags and config keys come from here."""
