"""The shapes of a tool's arguments, whatever its schema says.

One request has many tools, by many authors, so a fault in one must not fail it. What is wrong or
too costly is relaxed where it stands, and the tool itself judges the call.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from surefoot.errors import GrammarError
from surefoot.grammar.budget import MOST_CHOICES, Budget
from surefoot.grammar.compiling import fault_in
from surefoot.grammar.rules import LarkRules
from surefoot.grammar.schemas.document import Document
from surefoot.grammar.schemas.endings import possible_choices
from surefoot.grammar.schemas.expansion import Expansion, expand
from surefoot.grammar.schemas.keywords import TYPES, Schema, allows_anything, types_of
from surefoot.grammar.schemas.lark import number_rule
from surefoot.grammar.schemas.shapes import (
    Array,
    Number,
    Object,
    Shape,
    Value,
    inner_values,
    is_scalar,
    kind_of,
)

_MOST_COUNTED = 2000  # Members times counts, each of which is a rule.
_PLAINLY_WRITABLE = 10**20


def loosely(schema: Mapping[str, Any], budget: Budget | None = None) -> Value:
    """Every choice is an object, and there is at least one."""
    for attempt, allowance in ((schema, budget), (_outline(schema), None)):
        try:
            value = _relaxed(Document({**attempt, "type": "object"}, allowance, is_lenient=True))
        except GrammarError:
            continue
        if objects := [shape for shape in value.choices if kind_of(shape) == "object"]:
            return Value(value.label, objects)
    return any_object()


def any_object() -> Value:
    return Value("", list(_any_of(("object",))))


def _outline(schema: Mapping[str, Any]) -> Schema:
    """Only its properties' names and types, which take little work."""
    if not isinstance(listed := schema.get("properties"), Mapping):
        return {}
    types = {k: v.get("type") if isinstance(v, Mapping) else None for k, v in listed.items()}
    properties = {key: {"type": name} for key, name in types.items()}
    return {"properties": properties, "required": schema.get("required")}


@functools.cache
def _any_of(types: tuple[str, ...]) -> tuple[Shape, ...]:
    return tuple(expand(Document({"type": list(types)})).choices)


def _relaxed(document: Document) -> Value:
    expansion = Expansion(document, {})  # A `oneOf` is taken for an `anyOf`.
    possible = possible_choices(expansion.schemas)
    for value, schemas in expansion.schemas.items():
        value.choices = possible[value] or value.choices or list(_by_type(schemas))
        value.choices = list(_writable(value.choices))
    values = inner_values(expansion.root)
    # First what is required but forbidden goes, and then what leads back to itself.
    for is_cycle in (False, True):
        possible = possible_choices(values)
        dropped = {value for value in values if not value.choices}
        for value in values:
            if not possible[value]:
                dropped |= {value} if is_cycle else set()
                value.choices = [_asking_less(shape, dropped) for shape in value.choices]
    for value, choices in possible_choices(values).items():
        value.choices = choices
    return expansion.root


def _by_type(schemas: list[Schema | bool]) -> tuple[Shape, ...]:
    """For a value whose keywords conflict, unless it is meant to be absent."""
    parts = [schema for schema in schemas if isinstance(schema, dict)]
    if False in schemas or any(allows_anything(part.get("not", False)) for part in parts):
        return ()
    named = next((types_of(part) for part in parts if part.get("type")), TYPES)
    return _any_of(tuple(name for name in TYPES if name in named))


def _asking_less(shape: Shape, dropped: set[Value]) -> Shape:
    if isinstance(shape, Object):
        required = frozenset(key for key in shape.required if shape.listed[key] not in dropped)
        return replace(shape, required=required, least=0)
    return replace(shape, least=0) if isinstance(shape, Array) else shape


def _writable(choices: list[Shape]) -> Iterator[Shape]:
    """Within the writers' limits."""
    if sum(not is_scalar(shape) for shape in choices) > MOST_CHOICES:
        yield from _any_of(tuple(sorted(set(map(kind_of, choices)))))
        return
    for shape in choices:
        if isinstance(shape, Number):
            plain = Number(shape.whole, None, None, None)
            yield next(filter(_is_writable, [shape, replace(shape, step=None), plain]))
        elif isinstance(shape, Object) and len(set(shape.listed.values())) > MOST_CHOICES:
            yield from _any_of(("object",))
        elif isinstance(shape, Object):
            top = max(shape.least, shape.most or 0) + 1
            is_costly = len(shape.listed) * top > _MOST_COUNTED or top > _MOST_COUNTED
            yield replace(shape, least=0, most=None) if is_costly else shape
        else:
            yield shape


@functools.lru_cache(maxsize=64)
def _is_writable(shape: Number) -> bool:
    bounds = [abs(bound) for bound in (shape.low, shape.high) if bound]
    if shape.step is None and all(1 <= bound < _PLAINLY_WRITABLE for bound in bounds):
        return True
    rules = LarkRules()
    try:
        return not fault_in(rules.text(number_rule(rules, shape)))
    except GrammarError:
        return False
