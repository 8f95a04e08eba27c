"""Writes shapes as rules, in any notation that has JSON's structure."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from surefoot.grammar.budget import check_choices
from surefoot.grammar.rules import LarkRules, Rules, either, repeated
from surefoot.grammar.schemas import shapes
from surefoot.grammar.schemas.any_order import Item, any_order
from surefoot.grammar.schemas.document import refusal
from surefoot.grammar.schemas.members import Member, Notation, listed_members, member_rules
from surefoot.grammar.schemas.patterns import Pattern


class Brackets(NamedTuple):
    open: str
    close: str
    close_empty: str


class Writer(ABC):
    """Each method gives an expression."""

    takes_any_order = False  # Otherwise an object's listed members keep theirs.

    def __init__(self, rules: Rules, comma: str, braces: Brackets, brackets: Brackets) -> None:
        self._rules = rules
        self._comma = comma
        self._braces = braces
        self._brackets = brackets
        self._known: dict[shapes.Value | shapes.Text | shapes.Number, str] = {}
        self._unwritten: list[shapes.Value] = []

    def write(self, value: shapes.Value) -> str:
        try:
            expression = self._value(value)
            # No recursion, since references may chain for thousands of levels.
            while self._unwritten:
                inner = self._unwritten.pop()
                self._rules.define(self._known[inner], self._body(inner.choices))
        except RecursionError:
            raise refusal("it is nested too deeply") from None
        return expression

    @abstractmethod
    def _scalars(self, values: list[Any]) -> str:
        """Any one of them."""

    @abstractmethod
    def _text(self, shape: shapes.Text) -> str: ...

    @abstractmethod
    def _number(self, shape: shapes.Number) -> str: ...

    @abstractmethod
    def _keys(self, keys: list[str]) -> str:
        """Any one of them, with its colon."""

    @abstractmethod
    def _further_key(self, shape: shapes.Object, pattern: Pattern | None) -> str:
        """One that is not listed, and matches only this of its patterns. With its colon."""

    def _members(self, shape: shapes.Object) -> list[Member]:
        return listed_members(shape, self._value)

    def _value(self, value: shapes.Value) -> str:
        if value not in self._known:
            if any(isinstance(shape, shapes.Array | shapes.Object) for shape in value.choices):
                self._known[value] = self._rules.reserve(value.label)
                self._unwritten.append(value)
            else:
                self._known[value] = self._rules.rule(self._body(value.choices), value.label)
        return self._known[value]

    def _body(self, allowed: list[shapes.Shape]) -> str:
        self._rules.budget.spend(2 * len(allowed))
        scalars = [shape.value for shape in allowed if shapes.is_scalar(shape)]
        others = [shape for shape in allowed if not shapes.is_scalar(shape)]
        check_choices(len(others))
        choices = [*map(self._shape, others), *([self._scalars(scalars)] if scalars else [])]
        return " | ".join(dict.fromkeys(choices))

    def _shape(self, shape: shapes.Shape) -> str:
        if isinstance(shape, shapes.Constant):
            return self._constant(shape.value)
        if isinstance(shape, shapes.Array):
            return self._array(shape)
        if isinstance(shape, shapes.Object):
            return self._object(shape)
        if shape not in self._known:
            self._known[shape] = (
                self._text(shape) if isinstance(shape, shapes.Text) else self._number(shape)
            )
        return self._known[shape]

    def _constant(self, value: Any) -> str:
        self._rules.budget.spend(4)
        if isinstance(value, dict):
            marks = self._braces
            inside = [f"{self._keys([key])} {self._constant(each)}" for key, each in value.items()]
        elif isinstance(value, list):
            marks, inside = self._brackets, list(map(self._constant, value))
        else:
            return self._scalars([value])
        close = marks.close if inside else marks.close_empty
        return f"{marks.open} {f' {self._comma} '.join(inside)} {close}"

    def _array(self, shape: shapes.Array) -> str:
        leading = list(itertools.takewhile(lambda item: item.choices, shape.leading))
        count, rest = len(leading), ""
        others = shape.others if count == len(shape.leading) and count != shape.most else None
        if isinstance(self._rules, LarkRules) and (distinct := shapes.distinct_items(shape)):
            distinct_items = [
                Item(self._constant(each), self._comma, self._brackets.close) for each in distinct
            ]
            rest = any_order(self._rules, distinct_items, (), shape.least, shape.most)
        elif others and others.choices:
            most = shape.most and shape.most - count
            items = repeated(self._value(others), self._comma, shape.least - count, most)
            rest = f"{items} {self._brackets.close}"
        for index in reversed(range(count)):
            ways = [f"{self._comma} {rest}"] if rest else []
            ways += [self._brackets.close] if index + 1 >= shape.least else []
            rest = self._rules.rule(f"{self._value(leading[index])} {either(ways)}")
        ways = ([rest] if rest else []) + ([] if shape.least else [self._brackets.close_empty])
        return f"{self._brackets.open} {either(ways)}"

    def _object(self, shape: shapes.Object) -> str:
        further = [
            f"{self._further_key(shape, pattern)} {self._value(value)}"
            for pattern, value in further_members(shape)
        ]
        notation = Notation(self._keys, self._comma, self._braces.close, self._braces.close_empty)
        return f"{self._braces.open} {self._member_rules(shape, further, notation)}"

    def _member_rules(self, shape: shapes.Object, further: list[str], notation: Notation) -> str:
        members = self._members(shape)
        is_counted = shape.least > len(shape.required) or shape.most is not None
        can_count = shape.most != 0 and not (is_counted and (further or shape.required))
        is_free = self.takes_any_order or (shape.is_map and not (further or shape.required))
        is_few = len(members) + len(further) > 1 and len(members) <= shapes.MOST_DISTINCT
        if is_free and can_count and is_few and isinstance(self._rules, LarkRules):
            ends = notation.comma, notation.close
            listed = [Item(f"{notation.keys([k])} {v}", *ends, needed) for k, v, needed in members]
            others = [Item(member, *ends) for member in further]
            some = any_order(self._rules, listed, others, shape.least, shape.most)
            return some if shape.least or shape.required else either([some, notation.close_empty])
        return member_rules(self._rules, shape, members, further, notation)


def further_members(shape: shapes.Object) -> Iterator[tuple[Pattern | None, shapes.Value]]:
    """The kinds of member that it may have beside the listed ones."""
    yield from ((pattern, value) for pattern, value in shape.by_pattern.items() if value.choices)
    if shape.is_open and shape.others.choices:
        yield None, shape.others


def as_json(value: Any) -> str:
    """Half a surrogate pair is not text, so it stays an escape."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
