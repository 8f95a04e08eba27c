"""Writes shapes as JSON, in llguidance's Lark.

llguidance can read a schema itself, but rounds its numbers, bounds no digits, and may take any
amount of time and memory. It is left only multiples.
"""

import json
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, NamedTuple

from surefoot.grammar.json_strings import spelled
from surefoot.grammar.regexes.terminals import Terminals, as_regex
from surefoot.grammar.rules import LarkRules, either, quoted
from surefoot.grammar.schemas import formats
from surefoot.grammar.schemas.document import OPTIONS, Document, refusal
from surefoot.grammar.schemas.members import Member, may_repeat
from surefoot.grammar.schemas.numbers import number_pattern
from surefoot.grammar.schemas.patterns import Pattern
from surefoot.grammar.schemas.shapes import Array, Number, Object, Text, distinct_items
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
_FRACTION = r"/.*\.[0-9]*[1-9][0-9]*(?:[eE]-.*)?|-?[1-9][eE]-.*/"
# The lexer keeps 4 KB for each character that it counts, and gives up at about 40,000.
_LONGEST_COUNTED = 10_000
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
                as_regex(Pattern(options[key], document.budget).as_whole())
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
        return json_text(self._lark, shape)

    def _number(self, shape: Number) -> str:
        return number_rule(self._lark, shape)

    def _keys(self, keys: list[str]) -> str:
        return f"{self._scalars(keys)} {self._colon}"

    def _further_key(self, shape: Object, pattern: Pattern | None) -> str:
        self._lark.has_free_keys = True
        return f"{json_key(self._lark, shape, pattern)} {self._colon}"

    def _array(self, shape: Array) -> str:
        self._lark.has_sets |= shape.is_unique and distinct_items(shape) is None
        return super()._array(shape)

    def _members(self, shape: Object) -> list[Member]:
        members = super()._members(shape)
        self._lark.has_free_keys |= may_repeat(members)
        return members


def any_of(rules: LarkRules, texts: list[str]) -> str:
    """As one lexeme, however many they are."""
    return rules.terminal(" | ".join(map(quoted, texts))) if texts[1:] else quoted(texts[0])


def json_text(rules: LarkRules, shape: Text) -> str:
    conditions = text_conditions(rules, shape, in_json=True)
    inside = " & ".join(conditions) or rules.terminal(f"/{_CHARACTER}/") + "*"
    return rules.terminal(f"{_QUOTE} ({inside}) {_QUOTE}")


def json_key(rules: LarkRules, shape: Object, pattern: Pattern | None) -> str:
    key = further_key(rules, shape, pattern, f"/({_KEY_CHARACTER})*/", in_json=True)
    return rules.terminal(f"{_QUOTE} {key} {_QUOTE}")


def text_conditions(rules: LarkRules, shape: Text, *, in_json: bool = False) -> list[str]:
    """What it asks of a string, which is written without escapes unless it is `in_json`."""
    known = (formats.PATTERNS.get(name) for name in shape.formats)
    conditions = [rules.terminal("/" + each.replace("/", r"\/") + "/") for each in known if each]
    conditions += (each.in_lark(rules, in_json=in_json) for each in shape.patterns)
    conditions += (each.in_lark(rules, in_json=in_json, negated=True) for each in shape.unmatched)
    if shape.excluded:
        anything = Terminals(rules, in_json=in_json).any_text()
        conditions.append(rules.terminal(f"{anything} & {_but(rules, shape.excluded, in_json)}"))
    most = "" if shape.most is None or shape.most > _LONGEST_COUNTED else shape.most
    if shape.least or most != "":
        character = rules.terminal(f"/{_CHARACTER}/" if in_json else "/(?s:.)/")
        counted = '""' if most == 0 else f"{character}{{{shape.least},{most}}}"
        conditions.append(rules.terminal(counted))
    return conditions


def further_key(
    rules: LarkRules, shape: Object, pattern: Pattern | None, allowed: str, *, in_json: bool = False
) -> str:
    """A key among the `allowed` that is not listed, and matches only this of its patterns."""
    rules.budget.spend(len(shape.listed) + 20 * len(shape.by_pattern))
    conditions = [allowed]
    for each in shape.by_pattern:
        conditions.append(each.in_lark(rules, in_json=in_json, negated=each is not pattern))
    if shape.names:
        names = (text_conditions(rules, name, in_json=in_json) for name in shape.names)
        conditions.append(either(" & ".join(name) or allowed for name in names))
    if shape.listed:
        conditions.append(_but(rules, shape.listed, in_json))
    return rules.terminal(" & ".join(conditions))


def _but(rules: LarkRules, texts: Iterable[str], in_json: bool) -> str:
    return "~" + any_of(rules, [spelled(text) if in_json else text for text in texts])


def number_rule(rules: LarkRules, shape: Number) -> str:
    rules.budget.spend(100)
    if shape.step is None or shape.step == 1:
        pattern = number_pattern(shape.low, shape.high, whole=shape.whole or shape.step == 1)
        return rules.terminal(f"/{pattern}/" + f" & {_FRACTION}" * shape.never_whole)
    largest = Fraction(_LARGEST_MULTIPLE)
    low = -largest if shape.low is None else max(shape.low, -largest)
    high = largest if shape.high is None else min(shape.high, largest)
    first, last = math.ceil(low / shape.step) * shape.step, high // shape.step * shape.step
    if first > last or shape.step > largest:
        raise refusal(f"'multipleOf' is enforced only for numbers up to {_LARGEST_MULTIPLE:.0e}")
    kind = "integer" if shape.step.denominator == 1 else "number"
    bounds = {"minimum": float(first), "maximum": float(last), "multipleOf": float(shape.step)}
    options = {OPTIONS: {"whitespace_flexible": False}}
    return rules.rule("%json " + json.dumps({"type": kind, **bounds, **options}))
