"""Looks into the JSON schemas of tools, to describe them and to read arguments that are not JSON.

It takes any schema, however faulty, since a call that no grammar holds needs no valid one.
"""

import operator
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

Schema = Mapping[str, Any]

TYPES = ("string", "number", "boolean", "null", "array", "object")

# Of a number, or of the length of a string or an array.
_BOUNDS = {
    "number": {
        "minimum": operator.ge,
        "maximum": operator.le,
        "exclusiveMinimum": operator.gt,
        "exclusiveMaximum": operator.lt,
    },
    "string": {"minLength": operator.ge, "maxLength": operator.le},
    "array": {"minItems": operator.ge, "maxItems": operator.le},
}


def properties(schema: Schema) -> dict[str, object]:
    """Those that are only named as required can be anything."""
    given = schema.get("properties")
    known = dict(given) if isinstance(given, Mapping) else {}
    return known | {name: True for name in required(schema) if name not in known}


def required(schema: Schema) -> list[str]:
    return [name for name in listed(schema.get("required")) if isinstance(name, str)]


def type_of(value: object) -> str:
    kinds = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
    return "null" if value is None else kinds.get(type(value), "object")


def listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


class Search:
    """References may run in a circle, or multiply. So each question gets steps in proportion to its
    input, and the choices beyond them are left out."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._steps = self._allowance = 200 + 2 * len(str(root))

    def alternatives(self, schema: object) -> list[Schema]:
        """The choices that it leaves, each with one `type`. One that has a `const` is a value."""
        self._steps = self._allowance
        return list(self._alternatives(schema))

    def admits(self, choices: list[Schema], value: Any) -> bool:
        """As far as types, constants, bounds and keys tell."""
        self._steps = self._allowance + 50 * len(str(value))
        return any(self._fits(choice, value) for choice in choices)

    def _alternatives(self, schema: object) -> Iterator[Schema]:
        root, pending = self._root, deque([schema])
        while pending and self._steps > 0:
            if (part := pending.popleft()) is False:
                continue
            own = dict(part) if isinstance(part, Mapping) else {}
            self._steps -= 4 + len(own)
            if isinstance(reference := own.pop("$ref", None), str):
                pending.append(self._merged(_follow(reference, root), own))
            elif parts := listed(own.pop("allOf", None)):
                pending.append(self._merged(own, parts[0], later=parts[1:]))
            elif parts := listed(own.pop("anyOf", None) or own.pop("oneOf", None)):
                pending += (self._merged(own, each) for each in parts if each is not False)
            elif values := [own["const"]] if "const" in own else listed(own.get("enum")):
                self._steps -= len(values)
                yield from ({"type": type_of(value), "const": value} for value in values)
            else:
                kinds = own.get("type") or ("object" if "properties" in own else TYPES)
                kinds = [kind for kind in listed(kinds) or [kinds] if isinstance(kind, str)]
                kinds = list(dict.fromkeys(kinds))[: len(TYPES) + 1] or [None]
                yield from (own | {"type": kind} for kind in kinds)

    def _admits(self, schema: object, value: Any) -> bool:
        return any(self._fits(choice, value) for choice in self._alternatives(schema))

    def _merged(self, first: object, second: object, later: Sequence[object] = ()) -> object:
        if self._steps <= 0:
            return False
        merged = _merged(first, second, later)
        self._steps -= 1 + sum(
            len(part) if isinstance(part, dict | list) else 1 for part in merged.values()
        )
        return merged

    def _fits(self, choice: Schema, value: Any) -> bool:
        kind = type_of(value)
        family = "number" if kind == "integer" else kind
        if choice["type"] not in (kind, family) or choice.get("const", value) != value:
            return False
        size = len(value) if isinstance(value, str | list) else value
        for keyword, holds in _BOUNDS.get(family, {}).items():
            if isinstance(bound := choice.get(keyword), int | float) and not holds(size, bound):
                return False
        if isinstance(value, list):
            parts = [*listed(choice.get("prefixItems")), *[choice.get("items")] * len(value)]
            return all(map(self._admits, parts, value))
        if isinstance(value, dict):
            known, other = properties(choice), choice.get("additionalProperties")
            has_required = value.keys() >= set(required(choice))
            return has_required and all(
                self._admits(known.get(k, other), v) for k, v in value.items()
            )
        return True


def _follow(reference: str, root: Schema) -> object:
    found: object = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def _merged(first: object, second: object, later: Sequence[object] = ()) -> Schema:
    """Where both set a keyword, the second counts. The `later` parts are still to be merged."""
    one, other = (part if isinstance(part, Mapping) else {} for part in (first, second))
    merged = {**one, **other}
    if "properties" in merged:
        ours, theirs = properties(one), properties(other)
        merged["properties"] = ours | {
            name: part for name, part in theirs.items() if part is not True or name not in ours
        }
        merged["required"] = list(dict.fromkeys(required(one) + required(other)))
    if rest := [*listed(one.get("allOf")), *listed(other.get("allOf")), *later]:
        merged["allOf"] = rest
    return merged
