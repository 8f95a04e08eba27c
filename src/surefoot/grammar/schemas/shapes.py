"""What a schema allows, with its references and combinations worked out."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypeGuard

from surefoot.grammar.schemas.patterns import Pattern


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


@dataclass(frozen=True)
class Number:
    whole: bool
    low: Fraction | None  # Both are inclusive.
    high: Fraction | None
    step: Fraction | None


@dataclass(frozen=True, eq=False)
class Array:
    leading: list[Value]
    others: Value | None
    least: int
    most: int | None


@dataclass(frozen=True, eq=False)
class Object:
    listed: dict[str, Value]
    required: frozenset[str]
    by_pattern: dict[Pattern, Value]  # For a key that matches no other pattern.
    others: Value
    is_open: bool  # Whether to write those.
    least: int
    most: int | None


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
