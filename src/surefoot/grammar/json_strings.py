"""Text as the inside of a JSON string. Each character has one spelling, so that what a grammar
rules out cannot come back as an escape."""

import json
from collections import defaultdict

from surefoot.grammar.gbnf import nodes
from surefoot.grammar.gbnf.characters import Ranges, complement, each_of, merged

NEEDS_ESCAPE: Ranges = ((0, 0x1F), *each_of('"\\\x7f'))

_ESCAPES = {
    code: json.dumps(chr(code))[1:-1] if code != 0x7F else r"\u007f"
    for low, high in NEEDS_ESCAPE
    for code in range(low, high + 1)
}


def spelled(text: str) -> str:
    """Half a surrogate pair is not text, so it becomes an escape too."""
    return text.translate(_ESCAPES).encode(errors="backslashreplace").decode()


def escaped(node: nodes.Node) -> nodes.Node:
    """Matches the spellings of what the node matches."""
    if isinstance(node, nodes.Characters):
        return _spellings(node.ranges)
    return nodes.with_children(node, escaped)


def _spellings(ranges: Ranges) -> nodes.Node:
    ends = defaultdict(list)
    for low, high in ranges:
        for code in range(low, min(high, 0x7F) + 1):
            if escape := _ESCAPES.get(code):
                ends[escape[:-1]].append(escape[-1])
    choices = [
        nodes.series(*nodes.literal(start), nodes.Characters(merged(each_of(last))))
        for start, last in ends.items()
    ]
    if not choices:
        return nodes.Characters(ranges)
    plain = complement([*complement(ranges), *NEEDS_ESCAPE])
    return nodes.choice(*[nodes.Characters(plain)] * bool(plain), *choices)
