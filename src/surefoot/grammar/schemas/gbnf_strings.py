"""GBNF for the insides of JSON strings."""

import re
from collections import defaultdict
from collections.abc import Collection

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.gbnf import nodes
from surefoot.grammar.gbnf.characters import complement, each_of, spans
from surefoot.grammar.json_strings import NEEDS_ESCAPE, escaped, spelled
from surefoot.grammar.regexes import parser
from surefoot.grammar.regexes.classes import RegexError
from surefoot.grammar.rules import either


def literal(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def plain_character() -> str:
    """One that JSON writes as it is."""
    return f"[^{spans(NEEDS_ESCAPE, _escaped)}]"


def any_text_but(texts: Collection[str], budget: Budget) -> str:
    """Until it differs from them all, it has no escape that would give one a second spelling."""
    budget.spend(20 + len(texts))
    rests = defaultdict(list)
    for text in filter(None, texts):
        rests[text[0]].append(text[1:])
    other = escaped(nodes.Characters(complement(each_of(rests))))
    options = [f"{_written(other)} character*"]
    options += (f"{literal(spelled(c))} {any_text_but(rests[c], budget)}" for c in sorted(rests))
    return either(options) + ("" if "" in texts else "?")


def matching(pattern: str, budget: Budget) -> str:
    """Texts that it matches from end to end."""
    try:
        return f"({_written(escaped(parser.whole(parser.parse(pattern, budget, wide=False))))})"
    except RegexError as error:
        raise GrammarError(f"GBNF cannot express the pattern {pattern!r:.100}: {error}") from None


def _written(node: nodes.Node) -> str:
    match node:
        case nodes.Characters(((low, high),)) if low == high:
            return literal(chr(low))
        case nodes.Characters(ranges) if ranges:
            others = complement(ranges)
            is_negated = 0 < len(others) <= len(ranges) and others[-1][1] < ranges[-1][1]
            return f"[{'^' * is_negated}{spans(others if is_negated else ranges, _escaped)}]"
        case nodes.Series(items):
            return " ".join(map(_written, items)) or '""'
        case nodes.Choice(items):
            return either(map(_written, items))
        case nodes.Repeat(item, least, most):
            inner = _written(item)
            inner = inner if isinstance(item, nodes.Characters | nodes.Choice) else f"({inner})"
            return f"{inner}{{{least},{'' if most is None else most}}}"
    raise RegexError("it has a class that matches no character")


def _escaped(code: int) -> str:
    if code >= 0x80:
        return f"\\U{code:08X}"
    return chr(code) if chr(code).isalnum() else f"\\x{code:02X}"
