"""Code as runs of text, each with the name of its colour."""

import functools
import itertools
import time
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String

# A lexer's patterns cannot be interrupted, and some are slow on a very long line.
_LONGEST_LINE = 1000
_LONGEST_CODE = 100_000

# The first that a token belongs to counts.
_COLOURS = {
    Comment.Preproc: "keyword",
    Comment: "comment",
    Generic.Prompt: "comment",
    Keyword.Type: "type",
    Keyword: "keyword",
    Operator.Word: "keyword",
    String: "string",
    Generic.Inserted: "string",
    Generic.Deleted: "keyword",
    Literal: "number",
    Name.Function: "name",
    Name.Decorator: "name",
    Name.Tag: "name",
    Generic.Heading: "name",
    Generic.Subheading: "name",
    Name.Class: "type",
    Name.Builtin: "type",
    Name.Attribute: "type",
    Name.Variable: "type",
}
_OTHER_NAMES = {"yml": "yaml", "jsonc": "json", "txt": "text"}


def highlighted(code: str, language: str, deadline: float) -> list[Any]:
    name = _OTHER_NAMES.get(language.lower(), language.lower())
    is_large = len(code) > _LONGEST_CODE or max(map(len, code.split("\n"))) > _LONGEST_LINE
    if is_large or name not in _languages() or time.monotonic() > deadline:
        return [code]
    tokens = itertools.takewhile(
        lambda _: time.monotonic() < deadline, _lexer(name).get_tokens_unprocessed(code)
    )
    runs = [
        (colour, "".join(text for _, _, text in group))
        for colour, group in itertools.groupby(tokens, lambda token: _colour(token[1]))
    ]
    # Time may have run out, and a few lexers drop text. What is copied must be what was written.
    if "".join(text for _, text in runs) != code:
        return [code]
    return [["span", {"class": colour}, text] if colour else text for colour, text in runs]


@functools.cache
def _languages() -> frozenset[str]:
    return frozenset(name for _, names, _, _ in get_all_lexers(plugins=False) for name in names)


@functools.cache
def _lexer(name: str) -> Lexer:
    return get_lexer_by_name(name)


@functools.cache
def _colour(kind: Any) -> str:
    return next((colour for family, colour in _COLOURS.items() if kind in family), "")
