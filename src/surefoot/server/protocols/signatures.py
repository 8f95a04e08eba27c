"""A thinking block's signature. Clients send it back as it is, so it can carry a hidden thought."""

import base64

_MARK = "surefoot:"


def signature_of(hidden_thought: str) -> str:
    return _MARK + base64.b64encode(hidden_thought.encode()).decode()


def thought_in(signature: str) -> str:
    """Empty for the signature of another server."""
    if not signature.startswith(_MARK):
        return ""
    try:
        return base64.b64decode(signature.removeprefix(_MARK), validate=True).decode()
    except ValueError:
        return ""
