"""Markdown as a tree of plain data. The page makes elements of it, and never parses HTML."""

import re
import time
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from surefoot.server.page.highlighting import highlighted

# Text, or [tag, attributes, *children].
Node = str | list[Any]

_HIGHLIGHTING_SECONDS = 2  # For a whole text. Code after that has no colours.
_SAFE_LINK = re.compile(r"https?://[^/\\\s]|mailto:", re.IGNORECASE)
# It takes brackets in pairs, and leaves out the punctuation that follows it.
_BARE_LINK = re.compile(r"(https?://\w(?:[^\s<>()\"]|\([^\s<>()]*\))*(?<![.,:;!?'\]]))")
_FORMULA = re.compile(r"\\\(.{1,500}?\\\)|\\\[\s.{1,1000}?\\\]|\$\$.{1,1000}?\$\$", re.DOTALL)


def _formula(state: StateInline, silent: bool) -> bool:
    """Keeps TeX as it was written. Markdown would eat its backslashes and asterisks."""
    if not (match := _FORMULA.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("code_inline", "code", 0).content = match[0]
    state.pos = match.end()
    return True


PARSER = MarkdownIt("js-default", {"maxNesting": 40})  # With tables, and without HTML.
PARSER.inline.ruler.before("escape", "formula", _formula)


def nodes_of(text: str) -> list[Node]:
    tokens = PARSER.parse(text)
    if any(token.level >= PARSER.options["maxNesting"] - 1 for token in tokens):
        return [["p", {"class": "plain"}, text]]  # The parser has dropped what lies deeper.
    return _tree(tokens, time.monotonic() + _HIGHLIGHTING_SECONDS)


def _tree(tokens: list[Token], deadline: float) -> list[Node]:
    stack: list[list[Any]] = [[]]
    link_depth = skipped = 0
    for token in tokens:
        if token.hidden:  # The paragraphs of a tight list.
            continue
        link_depth += token.nesting * (token.tag == "a")
        if token.nesting == 1 and len(stack) > 2 * PARSER.options["maxNesting"]:
            skipped += 1  # The parser sets no limit to emphasis within emphasis.
        elif token.nesting == 1:
            stack[-1].append(node := _opened(token))
            stack.append(node)
        elif token.nesting == -1 and skipped:
            skipped -= 1
        elif token.nesting == -1:
            stack.pop()
        else:
            stack[-1] += _leaves(token, deadline, is_in_link=link_depth > 0)
    return stack[0]


def _opened(token: Token) -> list[Any]:
    if token.tag == "a":
        return _link(str(token.attrs["href"]))
    if style := token.attrs.get("style"):  # A column's alignment.
        return [token.tag, {"class": str(style).removeprefix("text-align:")}]
    return [token.tag, {"start": token.attrs["start"]} if "start" in token.attrs else {}]


def _leaves(token: Token, deadline: float, *, is_in_link: bool) -> list[Node]:
    match token.type:
        case "inline":
            return _tree(token.children or [], deadline)
        case "fence" | "code_block":
            language = next(iter(token.info.split()), "")[:30]
            return [
                ["pre", {"language": language}, *highlighted(token.content, language, deadline)]
            ]
        case "code_inline":
            return [["code", {}, token.content]]
        case "softbreak" | "hardbreak":
            return [["br", {}]]
        case "hr":
            return [["hr", {}]]
        case "image":  # Fetching it would tell its host what the model wrote into its address.
            label = f"Image: {token.content}" if token.content else "Image"
            return [label if is_in_link else _link(str(token.attrs["src"]), label)]
    if is_in_link:
        return [token.content]
    pieces = enumerate(_BARE_LINK.split(token.content))
    return [_link(piece, piece) if at % 2 else piece for at, piece in pieces if piece]


def _link(address: str, *children: Node) -> list[Any]:
    if _SAFE_LINK.match(address):
        return ["a", {"href": address}, *children]
    return ["span", {}, *children]
