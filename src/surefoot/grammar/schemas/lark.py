"""Writes shapes as JSON, in llguidance's Lark.

llguidance can read a schema itself, but rounds its numbers, bounds no digits, and may take any
amount of time and memory. It is left only single strings with a pattern, and multiples.
"""

import json
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from surefoot.grammar.rules import LarkRules, quoted
from surefoot.grammar.schemas import formats
from surefoot.grammar.schemas.document import OPTIONS, Document, refusal
from surefoot.grammar.schemas.members import Member, may_repeat
from surefoot.grammar.schemas.numbers import number_pattern
from surefoot.grammar.schemas.patterns import Pattern
from surefoot.grammar.schemas.shapes import Number, Object, Text
from surefoot.grammar.schemas.writer import Brackets, Writer, as_json

_QUOTE = quoted('"')
_PLAIN = r'[^"\\\x00-\x1F\x7F]'
# No other escapes, so that a key has one spelling.
_KEY_CHARACTER = rf'{_PLAIN}|\\["\\bfnrt]'
_HEX = "[0-9a-fA-F]"
# A surrogate pair is one character, and half of one is none.
_CHARACTER = (
    rf"{_KEY_CHARACTER}|\\\/|\\u([0-9a-cA-CefEF]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}"
    rf"|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}})"
)
_LARGEST_MULTIPLE = 10**15  # llguidance takes bounds as floats.


class Spacing(NamedTuple):
    """As regular expressions. The gap has room for indentation, but not for endless padding."""

    gap: str = r" |\n{1,2}[ \t]{0,32}"
    comma: str = ","
    colon: str = ":"

    @classmethod
    def of(cls, document: Document) -> "Spacing":
        options = document.root.get(OPTIONS, {})
        kinds = dict.fromkeys(("whitespace_pattern", "item_separator", "key_separator"), str)
        if not isinstance(options, dict) or not all(
            isinstance(value, bool if key == "whitespace_flexible" else kinds.get(key, ()))
            for key, value in options.items()
        ):
            raise refusal(f"'{OPTIONS}' may set only whitespace_flexible, {', '.join(kinds)}")
        usual = cls() if options.get("whitespace_flexible", True) else cls("")
        return cls(
            *(
                Pattern(f"^({options[key]})$", document.budget).in_lark()[1:-1]
                if key in options
                else default
                for key, default in zip(kinds, usual, strict=True)
            )
        )


class JsonInLark(Writer):
    def __init__(self, rules: LarkRules, spacing: Spacing) -> None:
        self._lark = rules
        gap = f"({spacing.gap})?" if spacing.gap else ""

        def mark(pattern: str) -> str:
            return rules.terminal(f"/{pattern}/")

        def brackets(first: str, last: str) -> Brackets:
            return Brackets(mark(f"\\{first}{gap}"), mark(f"{gap}\\{last}"), mark(f"\\{last}"))

        self._colon = mark(f"{gap}({spacing.colon}){gap}")
        comma = mark(f"{gap}({spacing.comma}){gap}")
        super().__init__(rules, comma, brackets("{", "}"), brackets("[", "]"))

    def _scalars(self, values: list[Any]) -> str:
        return any_of(self._lark, list(map(as_json, values)))

    def _text(self, shape: Text) -> str:
        if shape.patterns:
            known = (formats.PATTERNS.get(name) for name in shape.formats)
            sources = [each.for_llguidance for each in shape.patterns]
            sources += (f"^({source})$" for source in known if source)
            lengths = {"minLength": shape.least, "maxLength": shape.most}
            parts = [{"pattern": source} for source in sources]
            return _in_llguidance(self._lark, {"type": "string", "allOf": parts} | lengths)
        if formats.PATTERNS.keys() & shape.formats:
            inside = f"({' & '.join(text_conditions(self._lark, shape))})"
        else:
            inside = self._lark.terminal(f"/{_CHARACTER}/") + _count(shape)
        return self._lark.terminal(f"{_QUOTE} {inside if shape.most != 0 else ''} {_QUOTE}")

    def _number(self, shape: Number) -> str:
        return number_rule(self._lark, shape)

    def _keys(self, keys: list[str]) -> str:
        return f"{self._scalars(keys)} {self._colon}"

    def _further_key(self, shape: Object, pattern: Pattern | None) -> str:
        self._lark.has_free_keys = True
        character = _PLAIN if shape.by_pattern else _KEY_CHARACTER
        key = further_key(
            self._lark, shape, pattern, f"/({character})*/", lambda key: as_json(key)[1:-1]
        )
        return f"{self._lark.terminal(f'{_QUOTE} {key} {_QUOTE}')} {self._colon}"

    def _members(self, shape: Object) -> list[Member]:
        members = super()._members(shape)
        self._lark.has_free_keys |= may_repeat(members)
        return members


def any_of(rules: LarkRules, texts: list[str]) -> str:
    """As one lexeme, however many they are."""
    return rules.terminal(" | ".join(map(quoted, texts))) if texts[1:] else quoted(texts[0])


def text_conditions(rules: LarkRules, shape: Text) -> list[str]:
    """What it asks of a string that is written without escapes."""
    known = (formats.PATTERNS.get(name) for name in shape.formats)
    bodies = ["/" + source.replace("/", r"\/") + "/" for source in known if source]
    bodies += (pattern.in_lark() for pattern in shape.patterns)
    if shape.least or shape.most is not None:
        bodies.append(f"/(?s:.{_count(shape)})/")
    return list(map(rules.terminal, bodies))


def further_key(
    rules: LarkRules,
    shape: Object,
    pattern: Pattern | None,
    allowed: str,
    spelled: Callable[[str], str] = str,
) -> str:
    """A key among the `allowed` that is not listed, and matches only this of its patterns."""
    rules.budget.spend(len(shape.listed) + 20 * len(shape.by_pattern))
    conditions = [allowed]
    for each in shape.by_pattern:
        conditions.append("~" * (each is not pattern) + rules.terminal(each.in_lark()))
    if shape.listed:
        conditions.append("~" + any_of(rules, list(map(spelled, shape.listed))))
    return rules.terminal(" & ".join(conditions))


def number_rule(rules: LarkRules, shape: Number) -> str:
    rules.budget.spend(100)
    if shape.step is None or shape.step == 1:
        pattern = number_pattern(shape.low, shape.high, whole=shape.whole or shape.step == 1)
        return rules.terminal(f"/{pattern}/")
    largest = Fraction(_LARGEST_MULTIPLE)
    low = -largest if shape.low is None else max(shape.low, -largest)
    high = largest if shape.high is None else min(shape.high, largest)
    first, last = math.ceil(low / shape.step) * shape.step, high // shape.step * shape.step
    if first > last or shape.step > largest:
        raise refusal(f"'multipleOf' is enforced only for numbers up to {_LARGEST_MULTIPLE:.0e}")
    kind = "integer" if shape.step.denominator == 1 else "number"
    bounds = {"minimum": float(first), "maximum": float(last), "multipleOf": float(shape.step)}
    return _in_llguidance(rules, {"type": kind} | bounds)


def _in_llguidance(rules: LarkRules, schema: dict[str, Any]) -> str:
    given = {key: value for key, value in schema.items() if value is not None}
    return rules.rule("%json " + json.dumps(given | {OPTIONS: {"whitespace_flexible": False}}))


def _count(shape: Text) -> str:
    return f"{{{shape.least},{'' if shape.most is None else shape.most}}}"
