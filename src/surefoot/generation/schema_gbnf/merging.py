"""Flattens `$ref` and `allOf`, so that a schema's keywords are all in one place."""

from typing import Any
from urllib.parse import unquote

from surefoot.errors import GrammarError
from surefoot.generation.schemas import CONSTRAINTS, Schema


def flattened(schema: Schema | bool, document: Schema) -> Schema:
    """Only the keywords that constrain are kept."""
    if schema is False:
        raise GrammarError("GBNF cannot express the schema `false` here")
    own = {} if schema is True else {key: schema[key] for key in schema if key in CONSTRAINTS}
    parts = list(own.pop("allOf", ()))
    if "$ref" in own:
        parts.append(_resolved(own.pop("$ref"), document))
    for part in parts:
        own = _both(own, flattened(part, document))
    return own


def _resolved(reference: str, document: Schema) -> Any:
    start, *path = unquote(reference).split("/")
    if start != "#":
        raise GrammarError(f"Only a $ref that starts with '#/' can become GBNF, not {reference!r}")
    target: Any = document
    for step in path:
        key = step.replace("~1", "/").replace("~0", "~")
        target = target[int(key) if isinstance(target, list) else key]
    return target


def _both(first: Schema, second: Schema) -> Schema:
    for one, other in ((first, second), (second, first)):
        unlisted = other.get("properties", {}).keys() - one.get("properties", {}).keys()
        if unlisted and one.get("additionalProperties", True) is not True:
            raise GrammarError("GBNF cannot express 'additionalProperties' in merged schemas")
        if "items" in one and "prefixItems" in other:
            raise GrammarError("GBNF cannot express 'prefixItems' in merged schemas")
    return first | {
        key: _both_values(key, first[key], value) if key in first else value
        for key, value in second.items()
    }


def _both_values(key: str, first: Any, second: Any) -> Any:
    if first == second:
        return first
    if key == "required":
        return first + second
    if key == "properties":
        shared = first.keys() & second.keys()
        return first | second | {name: {"allOf": [first[name], second[name]]} for name in shared}
    if key.startswith(("min", "exclusiveMin")):
        return max(first, second)
    if key.startswith(("max", "exclusiveMax")):
        return min(first, second)
    raise GrammarError(f"GBNF cannot express two different values of '{key}' in merged schemas")
