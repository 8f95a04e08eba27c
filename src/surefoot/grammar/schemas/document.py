"""Reads a JSON schema, follows its references, and refuses what cannot be enforced."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from surefoot.errors import ArgumentWarning, GrammarError
from surefoot.grammar.budget import Budget, check_length
from surefoot.grammar.schemas import formats
from surefoot.grammar.schemas.patterns import Pattern
from surefoot.util.interrupts import reraise_interrupt, suppress
from surefoot.util.warn import warn

Schema = dict[str, Any]

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
OPTIONS = "x-guidance"

_LARGEST_COUNT = (1 << 31) - 2  # That llguidance can repeat something.


def _is_schema(value: object) -> bool:
    return isinstance(value, dict | bool)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _list_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(is_item, value))


# Each keyword that is enforced, and what its value must be.
_FORMS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    keyword: (description, holds)
    for keywords, description, holds in [
        ("const", "a value", lambda _: True),
        ("enum", "a list", _list_of(lambda _: True)),
        ("$ref format pattern", "a string", _is_text),
        ("required", "a list of strings", _list_of(_is_text)),
        ("type", "a name or a list of names", lambda v: _is_text(v) or _list_of(_is_text)(v)),
        ("additionalItems additionalProperties", "a schema", _is_schema),
        ("items", "a schema", lambda v: _is_schema(v) or _list_of(_is_schema)(v)),
        ("allOf anyOf oneOf prefixItems", "a list of schemas", _list_of(_is_schema)),
        (
            "properties patternProperties",
            "an object whose values are schemas",
            lambda v: isinstance(v, dict) and all(map(_is_schema, v.values())),
        ),
        ("minimum maximum", "a number", _is_number),
        # Draft 4 has a flag here.
        ("exclusiveMinimum exclusiveMaximum", "a number", lambda v: isinstance(v, int | float)),
        ("multipleOf", "a number above 0", lambda v: _is_number(v) and v > 0),
        (
            "maxItems maxLength maxProperties",
            "a whole number, 0 or more",
            lambda v: _is_number(v) and v >= 0 and v % 1 == 0,
        ),
        (
            "minItems minLength minProperties",
            f"a whole number from 0 to {_LARGEST_COUNT}",
            lambda v: _is_number(v) and 0 <= v <= _LARGEST_COUNT and v % 1 == 0,
        ),
    ]
    for keyword in keywords.split()
}
CONSTRAINTS = frozenset(_FORMS)

_UNSUPPORTED = frozenset({
    "$dynamicRef", "$recursiveRef", "contains", "dependencies", "dependentRequired",
    "dependentSchemas", "if", "not", "propertyNames", "unevaluatedItems", "unevaluatedProperties",
    "uniqueItems",
})  # fmt: skip
_ANNOTATIONS = frozenset({
    "$comment", "$defs", "$id", "$schema", "default", "definitions", "deprecated", "description",
    "examples", "readOnly", "title", "writeOnly", OPTIONS,
})  # fmt: skip


class Document:
    """A private copy of a schema, in which every part that a value can reach is well formed."""

    def __init__(
        self, schema: Mapping[str, Any] | str | bool, budget: Budget | None = None
    ) -> None:
        self.budget = budget or Budget()
        self.root = _read(schema_text(schema))
        self.patterns: dict[str, Pattern] = {}
        self._unknown_formats: set[str] = set()
        self._targets: dict[int, Schema | bool] = {}
        self._draft = self.root.get("$schema")
        self._walk()
        # By the standard, an example of a reply is a schema too: one that allows any JSON.
        if not CONSTRAINTS & self.root.keys() and (unknown := self.root.keys() - _ANNOTATIONS):
            raise GrammarError(
                f"The JSON schema would allow anything: it has no keyword such as 'type' or "
                f"'properties', only {', '.join(map(repr, sorted(unknown)))}"
            )

    def __reduce__(self) -> tuple[type["Document"], tuple[Schema]]:
        """Parts are known by their identity, which a copy would not keep."""
        return Document, (self.root | {"$schema": self._draft},)

    def target(self, schema: Schema) -> Schema | bool:
        """Of its `$ref`."""
        return self._targets[id(schema)]

    def warn_of_unknown_formats(self) -> None:
        """By the standard, any string fits one."""
        for name in sorted(self._unknown_formats):
            warn(f"The JSON schema's string format {name!r} is not enforced", ArgumentWarning)

    def _walk(self) -> None:
        references = _References(self.root)
        pending: list[tuple[Schema | bool, Any]] = [(self.root, None)]
        seen: dict[int, Schema] = {}
        while pending:
            part, scope = pending.pop()
            if isinstance(part, bool) or id(part) in seen:
                continue
            seen[id(part)] = part
            self.budget.spend(2)
            self._check(part)
            if "$id" in part and part is not self.root:
                scope = references.within(part, scope)
            if "$ref" in part:
                pending.append(references.follow(part["$ref"], scope))
                self._targets[id(part)] = pending[-1][0]
            pending += ((inner, scope) for inner in _subschemas(part))
        # At each of these, jsonschema would go back to its own keywords, which can hang or fetch.
        for part in seen.values():
            part.pop("$schema", None)

    def _check(self, part: Schema) -> None:
        for keyword, value in part.items():
            if keyword in _UNSUPPORTED and (keyword, value) != ("uniqueItems", False):
                raise refusal(f"no grammar can enforce {keyword!r}, so leave it out")
            if keyword in _FORMS and not _FORMS[keyword][1](value):
                raise refusal(f"{keyword!r} must be {_FORMS[keyword][0]}, not {value!r:.60}")
        if unknown := [name for name in types_of(part) if name not in TYPES]:
            raise refusal(f"Invalid type: {unknown[0]}. The types are {', '.join(TYPES)}")
        own = [part["pattern"]] if "pattern" in part else []
        for source in [*own, *part.get("patternProperties", ())]:
            if source not in self.patterns:
                self.patterns[source] = Pattern(source, self.budget)
        if "string" in types_of(part) and not formats.is_known(name := part.get("format")):
            self._unknown_formats.add(str(name))


class _References:
    """Looks only within the schema: its registry has no way to fetch anything."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._outermost: Any = None
        self._found: dict[tuple[str, int], tuple[Schema | bool, Any, Any]] = {}

    def within(self, part: Schema, scope: Any) -> Any:
        return self._attempt(
            part["$id"], scope, lambda resolver: resolver.in_subresource(self._resource(part))
        )

    def follow(self, reference: str, scope: Any) -> tuple[Schema | bool, Any]:
        if (key := (reference, id(scope))) not in self._found:
            found = self._attempt(reference, scope, lambda resolver: resolver.lookup(reference))
            if not _is_schema(found.contents):
                raise refusal(f"the $ref {reference!r} does not point to a schema")
            self._found[key] = found.contents, found.resolver, scope
        return self._found[key][:2]

    def _attempt(self, name: object, scope: Any, action: Callable[[Any], Any]) -> Any:
        from referencing.exceptions import Unresolvable

        try:
            if self._outermost is None:
                self._outermost = self._resolver()
            return action(scope or self._outermost)
        except (Unresolvable, AttributeError, TypeError, ValueError):
            reraise_interrupt()
            raise refusal(f"{name!r} is not a place within it") from None

    def _resolver(self) -> Any:
        from referencing import Registry, Resource

        registry: Any = Registry()
        if not re.search(r'"(\$?id|\$anchor)": "', json.dumps(self._root)):
            # Plain pointers need no draft, and schemas mix the drafts' spellings.
            return registry.with_resource("", Resource.opaque(self._root)).resolver()
        root = self._resource(self._root)
        registry = registry.with_resource(base := root.id() or "", root)
        # Or each look-up of an anchor would search the whole schema again.
        with suppress(AttributeError, TypeError):  # Another draft's spelling. Pointers still work.
            registry = registry.crawl()
        return registry.resolver(base)

    def _resource(self, part: Schema) -> Any:
        from referencing.jsonschema import DRAFT202012, specification_with

        return specification_with(str(self._root.get("$schema")), DRAFT202012).create_resource(part)


def schema_text(schema: Mapping[str, Any] | str | bool) -> str:
    try:
        plain = dict(schema) if isinstance(schema, Mapping) else schema
        text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        reraise_interrupt()
        raise GrammarError(f"The JSON schema is not valid JSON: {error}") from None
    check_length(text)
    return text


def types_of(part: Schema) -> list[str]:
    given = part.get("type", TYPES)
    return [given] if isinstance(given, str) else list(given)


def upper_count(part: Schema, keyword: str) -> int | None:
    """None also for one that no reply could reach."""
    return int(part[keyword]) if part.get(keyword, math.inf) <= _LARGEST_COUNT else None


def refusal(fault: str) -> GrammarError:
    return GrammarError(f"The JSON schema cannot be used: {fault}")


def _read(text: str) -> Schema:
    try:
        copy = json.loads(text.removeprefix("\ufeff"), parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        reraise_interrupt()
        raise GrammarError(f"The JSON schema is not valid JSON: {error}") from None
    if copy is True:
        return {}
    if not isinstance(copy, dict):
        raise GrammarError(f"A JSON schema must be an object, not {text[:40]}")
    return copy


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _subschemas(part: Schema) -> Iterator[Schema | bool]:
    for keyword in ("properties", "patternProperties"):
        yield from part.get(keyword, {}).values()
    for keyword in ("allOf", "anyOf", "oneOf", "prefixItems"):
        yield from part.get(keyword, ())
    for keyword in ("items", "additionalItems", "additionalProperties"):
        inner = part.get(keyword, [])
        yield from inner if isinstance(inner, list) else [inner]
