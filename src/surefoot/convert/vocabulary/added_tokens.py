"""The tokens that are matched whole, before a text is cut into words."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gguf import TokenType

from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document, read_json, reading
from surefoot.convert.layout import Metadata
from surefoot.convert.vocabulary.tokens import SPACE_MARK, STOCK_SCORE, Token, Vocabulary
from surefoot.errors import ModelWarning

# Many checkpoints fail to mark these as special. llama.cpp's converter makes the same correction.
_LOOKS_SPECIAL = re.compile(r"<\|.*\|>|<\uff5c.*\uff5c>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]")
# These are part of Gemma 4's replies, so they must have text.
_GEMMA4_VISIBLE = re.compile(
    r'<\|(channel|tool_call|tool_response|"\|)>|<(channel|tool_call|tool_response)\|>'
)


def read_added_tokens(
    checkpoint: Checkpoint, settings: Document, tokenizer: Document
) -> dict[int, Token]:
    """Each generation of transformers keeps them in another file; later files here win."""
    oldest = read_json(checkpoint, "added_tokens.json")
    with reading(oldest.origin):
        added = {int(i): _added_token({"content": text}) for text, i in oldest.fields.items()}
    with reading(tokenizer.origin):
        for entry in tokenizer.optional("added_tokens", list) or []:
            added[int(entry["id"])] = _added_token(entry)
    with reading(settings.origin):
        for index, entry in settings.section("added_tokens_decoder").fields.items():
            added[int(index)] = _added_token(entry)
    return added


def with_added(vocabulary: Vocabulary, added: Mapping[int, Token], rows: int) -> dict[int, Token]:
    tokens = dict(vocabulary.tokens)
    for index, token in added.items():
        if index not in range(rows):
            message = f"The added token {token.text!r} has no embedding and is left out"
            warnings.warn(message, ModelWarning, stacklevel=2)
        elif vocabulary.kind == "gemma4" and _GEMMA4_VISIBLE.fullmatch(token.text):
            tokens[index] = replace(token, kind=TokenType.USER_DEFINED)
        elif index in tokens and tokens[index].kind in (TokenType.UNKNOWN, TokenType.CONTROL):
            tokens[index] = replace(token, kind=tokens[index].kind, score=tokens[index].score)
        else:
            tokens[index] = token
    if vocabulary.has_scores:
        # Readers match and print user-defined tokens as they are spelled.
        for index, token in tokens.items():
            if token.kind == TokenType.USER_DEFINED:
                tokens[index] = replace(token, text=token.text.replace(SPACE_MARK, " "))
    return tokens


def stripping_metadata(tokens: Mapping[int, Token], *, has_default: bool) -> Metadata:
    """Which tokens swallow the whitespace beside them. GGUF has no keys of its own for that."""
    left = [index for index, token in tokens.items() if token.strips_left]
    # An array cannot be empty, so -1 says that none does where the family's default is otherwise.
    right = [index for index, token in tokens.items() if token.strips_right] or [-1] * has_default
    lists = {"lstrip_token_ids": left, "rstrip_token_ids": right}
    return {key: sorted(ids) for key, ids in lists.items() if ids}


def _added_token(entry: dict[str, Any]) -> Token:
    text = entry["content"]
    if not isinstance(text, str):
        raise TypeError("an added token is no string")
    is_special = entry.get("special") or _LOOKS_SPECIAL.fullmatch(text)
    kind = TokenType.CONTROL if is_special else TokenType.USER_DEFINED
    return Token(text, kind, STOCK_SCORE, bool(entry.get("lstrip")), bool(entry.get("rstrip")))
