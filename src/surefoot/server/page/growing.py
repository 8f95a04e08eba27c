"""Parts a reply that is still being written, so that only its end is rendered again and again."""

import re
from dataclasses import dataclass

from markdown_it.token import Token

from surefoot.server.page.markdown import PARSER

# A longer block of code, list or table is cut in two.
_LONGEST_OPEN_LINES = 24


@dataclass(frozen=True)
class Parts:
    settled: str  # No later text changes how it looks, except a link's definition.
    rest: str  # What the page sends next time, with the new text after it.
    is_cut: bool = False  # The first block of `rest` carries on the last one of `settled`.


def split(text: str) -> Parts:
    # Half a line may be anything: "2" is a paragraph until it becomes the item "2. Stir".
    *lines, unfinished = re.split(r"(?<=\n)|(?<=\r)(?=[^\n])", text)
    tokens = PARSER.parse("".join(lines))
    starts = [at for at, token in enumerate(tokens) if token.level == 0 and token.map]
    if not starts:
        return Parts("", text)
    block = tokens[starts[-1] :]
    first, end = block[0].map or (0, 0)
    line, repeated = _cut(block, lines) if end - first > _LONGEST_OPEN_LINES else (first, 0)
    rest = "".join([*lines[first : first + repeated], *lines[line:], unfinished])
    return Parts("".join(lines[:line]), rest, is_cut=line > first)


def _cut(block: list[Token], lines: list[str]) -> tuple[int, int]:
    """The first line that stays open, and how many of the block's first lines it needs again."""
    first, end = block[0].map or (0, 0)
    match block[0].type:
        case "fence":
            # A lexer starts best where a definition does, and not within a string or comment.
            last = end - 2
            fresh = (n for n in range(last, first + 2, -1) if _starts_afresh(lines, n))
            return next(fresh, last), 1
        case "table_open":
            return end - 1, 2
        case "bullet_list_open" | "ordered_list_open":
            return [token.map[0] for token in block if token.level == 1 and token.map][-1], 0
    return first, 0


def _starts_afresh(lines: list[str], number: int) -> bool:
    return lines[number - 1].isspace() and not lines[number][0].isspace()
