"""Text that a client has cut within a character."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def mended(text: str) -> str:
    """Half a surrogate pair, as JavaScript leaves of an emoji, becomes U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
