"""The keywords that constrain a value, and the form that each must have."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from fractions import Fraction
from typing import Any

Schema = dict[str, Any]

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
LARGEST_COUNT = (1 << 31) - 2  # That llguidance can repeat something.

_WITH_A_SCHEMA = (
    "additionalItems additionalProperties contains else if not propertyNames then "
    "unevaluatedItems unevaluatedProperties"
)
WITH_A_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
WITH_AN_OBJECT = ("properties", "patternProperties", "dependentSchemas")


def is_schema(value: object) -> bool:
    return isinstance(value, dict | bool)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _list_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(is_item, value))


def _object_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(is_item, value.values()))


_are_texts = _list_of(_is_text)

FORMS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    keyword: (description, holds)
    for keywords, description, holds in [
        ("const", "a value", lambda _: True),
        ("enum", "a list", _list_of(lambda _: True)),
        ("$ref $dynamicRef $recursiveRef format pattern", "a string", _is_text),
        ("required", "a list of strings", _are_texts),
        ("type", "a name or a list of names", lambda v: _is_text(v) or _are_texts(v)),
        ("uniqueItems", "true or false", lambda v: isinstance(v, bool)),
        (_WITH_A_SCHEMA, "a schema", is_schema),
        ("items", "a schema", lambda v: is_schema(v) or _list_of(is_schema)(v)),
        (" ".join(WITH_A_LIST), "a list of schemas", _list_of(is_schema)),
        (" ".join(WITH_AN_OBJECT), "an object whose values are schemas", _object_of(is_schema)),
        ("dependentRequired", "an object whose values are lists of keys", _object_of(_are_texts)),
        (
            "dependencies",
            "an object whose values are schemas or lists of keys",
            _object_of(lambda v: is_schema(v) or _are_texts(v)),
        ),
        ("minimum maximum", "a number", _is_number),
        # Draft 4 has a flag here.
        ("exclusiveMinimum exclusiveMaximum", "a number", lambda v: isinstance(v, int | float)),
        ("multipleOf", "a number above 0", lambda v: _is_number(v) and v > 0),
        (
            "maxContains maxItems maxLength maxProperties",
            "a whole number, 0 or more",
            lambda v: _is_number(v) and v >= 0 and v % 1 == 0,
        ),
        (
            "minContains minItems minLength minProperties",
            f"a whole number from 0 to {LARGEST_COUNT}",
            lambda v: _is_number(v) and 0 <= v <= LARGEST_COUNT and v % 1 == 0,
        ),
    ]
    for keyword in keywords.split()
}
CONSTRAINTS = frozenset(FORMS)

_HOLDING_SCHEMAS = frozenset(
    {*_WITH_A_SCHEMA.split(), *WITH_A_LIST, *WITH_AN_OBJECT, "items", "dependencies"}
)


def subschemas(part: Schema) -> Iterator[Schema | bool]:
    for keyword, given in part.items():
        if keyword in WITH_AN_OBJECT or keyword == "dependencies":
            yield from filter(is_schema, given.values())
        elif keyword in _HOLDING_SCHEMAS:
            yield from given if isinstance(given, list) else [given]


def allows_anything(schema: Schema | bool) -> bool:
    return schema if isinstance(schema, bool) else CONSTRAINTS.isdisjoint(schema)


def types_of(part: Schema) -> list[str]:
    given = part.get("type", TYPES)
    return [given] if isinstance(given, str) else list(given)


def kinds_of(parts: Iterable[Schema]) -> set[str]:
    """The types that they all allow. With `number` comes `integer`."""
    kinds = set(TYPES)
    for part in parts:
        if "type" in part:
            named = types_of(part)
            kinds &= {*named, "integer"} if "number" in named else {*named}
    return kinds


def all_of(parts: Iterable[Schema], keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def counts(parts: Iterable[Schema], name: str) -> tuple[int, int | None]:
    """The least and the most. There is no most that no reply could reach."""
    least, most = 0, math.inf
    for part in parts:
        least = max(least, part.get(f"min{name}", 0))
        most = min(most, part.get(f"max{name}", most))
    return int(least), int(most) if most <= LARGEST_COUNT else None


def exact(number: float) -> Fraction:
    """A small float stands for its shortest decimal. A large one is compared with integers."""
    return Fraction(repr(number) if abs(number) < 2**53 else number)


def identity(value: Any) -> Hashable:
    """Equal for equal JSON values: 1 is 1.0, but is not true."""
    if isinstance(value, dict):
        return frozenset((key, identity(each)) for key, each in value.items())
    if isinstance(value, list):
        return "list", *map(identity, value)
    return ("flag", value) if isinstance(value, bool) else value
