"""GBNF for the insides of JSON strings."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.gbnf.characters import LAST_CODE_POINT, Ranges, complement, each_of, spans
from surefoot.grammar.rules import either
from surefoot.grammar.schemas.patterns import involves_negation

_NEEDS_ESCAPE: Ranges = ((0, 0x1F), *each_of('"\\\x7f'))

# Each may be narrower than a validator's, as long as nothing negates it.
_CLASSES: dict[str, Ranges] = {
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": (
        (0x09, 0x0D),
        (0x2000, 0x200A),
        *each_of(" \xa0\u1680\u2028\u2029\u202f\u205f\u3000"),
    ),
}
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v"}

_ATOM = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\.|."
_CLASS_MEMBER = re.compile(rf"({_ATOM})(?:-({_ATOM}))?", re.DOTALL)
_REGEX_PART = re.compile(
    r"(?P<count>[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??"
    r"|(?P<open>\((?:\?:|\?P?<\w+>|(?!\?)))"
    r"|\[(?P<negated>\^?)(?P<members>(?:\\.|[^\]\\])+)\]"
    rf"|{_ATOM}",
    re.DOTALL,
)


def literal(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def plain_character(but: Collection[str] = ()) -> str:
    """One that JSON writes as it is."""
    return f"[^{spans((*_NEEDS_ESCAPE, *each_of(but)), _escaped)}]"


def any_text_but(texts: Collection[str], budget: Budget) -> str:
    """It has no escapes, since they would give an excluded text a second spelling."""
    budget.spend(20 + len(texts))
    rests = defaultdict(list)
    for text in filter(None, texts):
        rests[text[0]].append(text[1:])
    options = [f"{plain_character(but=rests)} {plain_character()}*"]
    for first in sorted(rests):
        if first >= " " and first not in '"\\':
            options.append(f"{literal(first)} {any_text_but(rests[first], budget)}")
    return either(options) + ("" if "" in texts else "?")


def matching(pattern: str) -> str:
    """Groups, alternatives and counts are written alike in both notations."""
    parts: list[str] = []
    depth = 0
    for found in _REGEX_PART.finditer(pattern):
        text, is_wide = found[0], involves_negation(found[0])
        depth += bool(found["open"]) - (text == ")")
        at_start = not depth and parts[-1:] in ([], ["|"])
        at_end = not depth and pattern[found.end() : found.end() + 1] in ("", "|")
        if (text == "^" and at_start) or (text == "$" and at_end):
            continue
        if found["count"]:
            parts[-1] += found["count"]
        elif found["open"] or text in ("|", ")"):
            parts.append(text[0])
        elif found["members"]:
            others = complement(_class_members(found["members"], is_wide))
            parts.append(_in_json(others if found["negated"] else complement(others)))
        elif text in ("^", "$", "(", "["):
            raise GrammarError(f"GBNF cannot express the '{text}' of the pattern {pattern!r}")
        else:
            parts.append(
                _in_json(complement(each_of("\n\r")) if text == "." else _atom(text, is_wide))
            )
    return f"({' '.join(parts)})"


def _class_members(members: str, is_wide: bool) -> list[tuple[int, int]]:
    if re.search(r"\[:|&&", members):
        raise GrammarError(f"GBNF cannot express the class [{members}] of a pattern")
    ranges: list[tuple[int, int]] = []
    for low, high in _CLASS_MEMBER.findall(members):
        ranges += [(_atom(low)[0][0], _atom(high)[0][1])] if high else _atom(low, is_wide)
    return ranges


def _atom(text: str, is_wide: bool = False) -> Ranges:
    letter = text.removeprefix("\\")
    if len(text) == 1 or not letter.isalnum():
        return each_of(text[-1])
    if len(letter) > 1:
        return each_of(chr(int(letter[1:], 16)))
    if letter in _CONTROLS:
        return each_of(_CONTROLS[letter])
    if ranges := _CLASSES.get(letter.lower()):
        ranges = _wide_class(letter.lower()) if is_wide else ranges
        return complement(ranges) if letter.isupper() else ranges
    raise GrammarError(f"GBNF cannot express the {text} of a pattern")


@functools.cache
def _wide_class(letter: str) -> Ranges:
    """As Python's `re` has it, by which `jsonschema` judges."""
    codes = np.arange(LAST_CODE_POINT + 1, dtype="<u4").tobytes()
    runs = re.finditer(rf"\{letter}+", codes.decode("utf-32-le", "surrogatepass"))
    return tuple((run.start(), run.end() - 1) for run in runs)


def _in_json(ranges: Ranges) -> str:
    plain = complement([*complement(ranges), *_NEEDS_ESCAPE])
    options = [f"[{spans(plain, _escaped)}]"] if plain else []
    for character in '"\\\n\r\t':
        if any(low <= ord(character) <= high for low, high in ranges):
            options.append(literal(json.dumps(character)[1:-1]))
    options = options or [literal(f"\\u{ranges[0][0]:04x}")]
    return options[0] if len(options) == 1 else either(options)


def _escaped(code: int) -> str:
    if code >= 0x80:
        return f"\\U{code:08X}"
    return chr(code) if chr(code).isalnum() else f"\\x{code:02X}"
