"""Looks into the JSON schemas of tools, for syntaxes whose arguments are not written as JSON."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

Schema = Mapping[str, Any]

TYPES = ("string", "number", "boolean", "null", "array", "object")

_DEFINITIONS = ("$defs", "definitions")
_DEEPEST = 16  # References may run in a circle.


def alternatives(schema: object, root: Schema, depth: int = 0) -> Iterator[Schema]:
    """The choices that a schema leaves, each with one `type`. One that has a `const` is a value."""
    if schema is False or depth > _DEEPEST:
        return
    own = dict(schema) if isinstance(schema, Mapping) else {}
    if isinstance(reference := own.pop("$ref", None), str):
        yield from alternatives(_merged(_follow(reference, root), own), root, depth + 1)
    elif parts := _listed(own.pop("allOf", None)):
        for first in alternatives(parts[0], root, depth + 1):
            rest = own | ({"allOf": parts[1:]} if parts[1:] else {})
            yield from alternatives(_merged(first, rest), root, depth + 1)
    elif parts := _listed(own.pop("anyOf", None) or own.pop("oneOf", None)):
        for part in parts:
            yield from alternatives(_merged(own, part), root, depth + 1)
    elif values := [own["const"]] if "const" in own else _listed(own.get("enum")):
        yield from ({"type": type_of(value), "const": value} for value in values)
    else:
        kinds = own.get("type") or ("object" if "properties" in own else TYPES)
        yield from (own | {"type": kind} for kind in _listed(kinds) or [kinds])


def properties(schema: Schema) -> dict[str, object]:
    """Those that are only named as required can be anything."""
    listed = schema.get("properties")
    known = dict(listed) if isinstance(listed, Mapping) else {}
    return known | {name: True for name in required(schema) if name not in known}


def required(schema: Schema) -> list[str]:
    return [name for name in _listed(schema.get("required")) if isinstance(name, str)]


def takes_any_key(schema: Schema) -> bool:
    extra = schema.get("additionalProperties")
    return not properties(schema) and (
        extra is not False if "properties" not in schema else extra not in (None, False)
    )


def standalone(schema: Schema, root: Schema) -> Schema:
    """A part of `root`, with the definitions that it may refer to."""
    return {**{key: root[key] for key in _DEFINITIONS if key in root}, **schema}


def type_of(value: object) -> str:
    kinds = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
    return "null" if value is None else kinds.get(type(value), "object")


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def _follow(reference: str, root: Schema) -> object:
    found: object = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def _merged(first: object, second: object) -> Schema:
    one, other = (part if isinstance(part, Mapping) else {} for part in (first, second))
    merged = {**one, **other}
    if "properties" in merged:
        merged["properties"] = properties(one) | {
            name: part
            for name, part in properties(other).items()
            if part is not True or name not in properties(one)
        }
        merged["required"] = required(one) + required(other)
    return merged
