"""The characters that one place in a regular expression matches."""

import functools
import re
from collections.abc import Iterator

import numpy as np
import regex

from surefoot.grammar.budget import Budget
from surefoot.grammar.gbnf.characters import (
    LAST_CODE_POINT,
    Ranges,
    complement,
    each_of,
    merged,
    spans,
)

ESCAPE = (
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\[xu]\{[0-9a-fA-F]{1,6}\}"
    r"|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\0[0-7]{0,2}|\\c[a-zA-Z]"
    r"|\\[pP](?:\{[\w =:^&-]*\}|\w)|\\."
)
POSIX = r"\[:\^?[a-z]+:\]"

_MEMBER = re.compile(rf"({POSIX}|\\[dDsSwW])|({ESCAPE}|.)(?:-(?!\\[dDsSwWpP])({ESCAPE}|.))?", re.S)
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))

# What JavaScript, Python and Rust agree on.
_NARROW: dict[str, Ranges] = {
    "d": ((0x30, 0x39),),
    "w": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "s": ((0x09, 0x0D), (0x2000, 0x200A), *each_of(" \xa0\u1680\u2028\u2029\u202f\u205f\u3000")),
}
_LAST_LETTER = 0x3FFFF  # The planes above have no letter, digit or space.
_LAST_CASED = 0x1FFFF
_STEPS_TO_SEARCH_UNICODE = 1000


class RegexError(Exception):
    """Says what is wrong with an expression, for the caller to say where it stands."""


def characters(atom: str, budget: Budget, *, wide: bool | None, any_case: bool) -> Ranges:
    """Engines differ on `\\d`, `\\s` and `\\w`. With `wide`, the result has all that any would
    match; without, what all would; with None, Python's."""
    is_class = len(atom) > 1 and atom[0] == "["
    is_negated = atom.startswith("[^")
    wide = wide if wide is None else wide != is_negated
    members = _members(atom[1 + is_negated : -1], budget, wide) if is_class else None
    ranges = _single(atom, budget, wide) if members is None else merged(members)
    if any_case and ranges:
        budget.spend(20)
        inside = spans(ranges, lambda code: re.escape(chr(code)))
        ranges = merged([*ranges, *each_of(re.findall(f"(?i)[{inside}]", _cased()))])
    budget.spend(len(ranges) // 4)
    return complement(ranges) if is_negated else ranges


def code_of(escape: str) -> int | None:
    """Of the one character that it stands for. None for a class or an assertion."""
    letter, digits = escape[1], escape[2:].strip("{}")
    if letter == "u" and len(escape) == 12:
        return ord(bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be"))
    if letter in "xuU" and digits:
        if (code := int(digits, 16)) > LAST_CODE_POINT:
            raise RegexError(f"{escape} is not a character")
        return code
    if letter == "0":
        return int(escape[1:], 8)
    if letter == "c" and digits:
        return ord(digits) % 32
    return None if letter.isascii() and letter.isalnum() else ord(letter)


def _members(inside: str, budget: Budget, wide: bool | None) -> Iterator[tuple[int, int]]:
    for named, first, last in _MEMBER.findall(inside):
        ranges = _single(named or first, budget, wide)
        if not last:
            yield from ranges
        elif first.startswith(("\\p", "\\P")):
            yield from (*ranges, *each_of("-"), *_single(last, budget, wide))
        elif (low := _code(first)) <= (high := _code(last)):
            yield low, high
        else:
            raise RegexError(f"the range {first}-{last} runs backwards")


def _single(atom: str, budget: Budget, wide: bool | None) -> Ranges:
    if atom.startswith("[:"):
        return _found(f"(?a)[{atom}]")
    if atom.startswith(("\\p", "\\P")):
        budget.spend(_STEPS_TO_SEARCH_UNICODE)
        return _found(atom)
    if len(atom) == 2 and (letter := atom[1].lower()) in _NARROW:
        is_negated = atom[1].isupper()
        ranges = _wide(letter) if wide is None or wide != is_negated else _NARROW[letter]
        return complement(ranges) if is_negated else ranges
    code = _code(atom)
    return ((code, code),) if code < 0xD800 else merged([(code, code)])


def _code(atom: str) -> int:
    if len(atom) == 1:
        return ord(atom)
    if (code := ord(_CONTROLS[atom[1]]) if atom[1] in _CONTROLS else code_of(atom)) is None:
        raise RegexError(f"unknown escape {atom}")
    return code


@functools.cache
def _wide(letter: str) -> Ranges:
    runs = re.finditer(rf"\{letter}+", _alphabet(_LAST_LETTER))
    return tuple((run.start(), run.end() - 1) for run in runs)


@functools.lru_cache(maxsize=64)
def _found(atom: str) -> Ranges:
    try:
        runs = regex.finditer(f"{atom}+", _alphabet(LAST_CODE_POINT))
    except regex.error:
        raise RegexError(f"unknown class {atom}") from None
    return merged((run.start(), run.end() - 1) for run in runs)


@functools.cache
def _cased() -> str:
    return "".join(regex.findall(r"\p{Cased}+", _alphabet(_LAST_CASED)))


def _alphabet(last: int) -> str:
    """Each character is at the index of its code."""
    return np.arange(last + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
