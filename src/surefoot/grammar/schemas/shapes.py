"""What a schema allows, with its references and combinations worked out."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypeGuard

from surefoot.grammar.schemas.keywords import identity
from surefoot.grammar.schemas.patterns import Pattern

MOST_DISTINCT = 64  # A rule of llguidance's can keep that many bits.


@dataclass(eq=False)
class Value:
    """One place in a reply. Its shapes may lead back to it."""

    label: str
    choices: list["Shape"] = field(default_factory=list)
    # Also valid, but never written: by the standard, `properties` alone allows any number too.
    unwanted: list["Shape"] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Constant:
    value: Any


@dataclass(frozen=True)
class Text:
    least: int = 0
    most: int | None = None
    patterns: tuple[Pattern, ...] = ()
    formats: tuple[str, ...] = ()
    unmatched: tuple[Pattern, ...] = ()
    excluded: tuple[str, ...] = ()


@dataclass(frozen=True)
class Number:
    whole: bool
    low: Fraction | None  # Both are inclusive.
    high: Fraction | None
    step: Fraction | None
    never_whole: bool = False


@dataclass(frozen=True, eq=False)
class Array:
    leading: list[Value]
    others: Value | None
    least: int
    most: int | None
    is_unique: bool = False


@dataclass(frozen=True, eq=False)
class Object:
    listed: dict[str, Value]
    required: frozenset[str]
    by_pattern: dict[Pattern, Value]  # For a key that matches no other pattern.
    others: Value
    is_open: bool  # Whether to write those.
    least: int
    most: int | None
    names: tuple[Text, ...] = ()  # If there are any, a key that is not listed must fit one.
    is_map: bool = False  # Its keys are data, so they have no order.


Shape = Constant | Text | Number | Array | Object

_KINDS: dict[type, str] = {
    Text: "string", str: "string", Number: "number", int: "number", float: "number",
    Array: "array", list: "array", Object: "object", dict: "object", bool: "boolean",
    type(None): "null",
}  # fmt: skip


def kind_of(shape: Shape) -> str:
    """Its JSON type, in which an integer is a number."""
    return _KINDS[type(shape.value if isinstance(shape, Constant) else shape)]


def is_scalar(shape: Shape) -> TypeGuard[Constant]:
    return isinstance(shape, Constant) and not isinstance(shape.value, dict | list)


def exact_object(members: dict[str, Value]) -> Object:
    """One that has all of these, and no others."""
    return Object(members, frozenset(members), {}, Value(""), False, 0, None)


def inner_values(root: Value) -> list[Value]:
    """It, and all that it leads to."""
    found = [root]
    seen = {root}
    for value in found:
        for shape in value.choices:
            inner: list[Value] = []
            if isinstance(shape, Object):
                inner = [*shape.listed.values(), *shape.by_pattern.values(), shape.others]
            elif isinstance(shape, Array):
                inner = [*shape.leading, *filter(None, [shape.others])]
            found += (each for each in dict.fromkeys(inner) if each not in seen)
            seen.update(inner)
    return found


def distinct_items(shape: Array) -> list[Any] | None:
    """All that an array of unique items can hold, if they are few."""
    if not shape.is_unique or shape.leading or shape.others is None:
        return None
    values: list[Any] = []
    for each in shape.others.choices:
        if isinstance(each, Constant):
            values.append(each.value)
        elif isinstance(each, Number) and each.whole and None not in (each.low, each.high):
            step = int(each.step or 1)
            values += range(-(-int(each.low or 0) // step) * step, int(each.high or 0) + 1, step)[
                : MOST_DISTINCT + 1
            ]
        else:
            return None
    distinct = {identity(value): value for value in values}
    return list(distinct.values()) if len(distinct) <= MOST_DISTINCT else None
