"""Prepares a JSON schema for llguidance."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from surefoot.errors import GrammarError

Schema = dict[str, Any]

# Room for compact, spaced and indented JSON, but not for a model to pad without end.
_WHITESPACE = r" |\n{1,2}[ \t]{0,32}"

_OPTIONS = "x-guidance"
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties")
_COMBINERS = ("allOf", "anyOf", "oneOf")
_ASKS_FOR_MORE_KEYS = {"additionalProperties", "patternProperties", "minProperties"}


def read_schema(schema: Mapping[str, Any] | str | bool) -> Schema:
    """A private copy, as plain JSON data."""
    try:
        plain = dict(schema) if isinstance(schema, Mapping) else schema
        text = plain if isinstance(plain, str) else json.dumps(plain)
        copy = json.loads(text.removeprefix("\ufeff"), parse_constant=_refuse_constant)
    except (TypeError, ValueError, RecursionError) as error:
        raise GrammarError(f"The JSON schema is not valid JSON: {error}") from None
    if copy is True:
        return {}
    if not isinstance(copy, dict):
        raise GrammarError(f"A JSON schema must be an object, not {text[:40]}")
    return copy


def with_bounded_whitespace(schema: Schema) -> Schema:
    """Unless the schema sets llguidance's whitespace options itself."""
    options = schema.get(_OPTIONS, {})
    if not isinstance(options, dict) or "whitespace_flexible" in options:
        return schema
    return schema | {_OPTIONS: {"whitespace_pattern": _WHITESPACE} | options}


def close_objects(schema: Schema) -> None:
    """Allows only the listed properties where the schema is silent about others, as llama.cpp
    does: a model that may invent keys often never stops. Such replies fit the original too."""
    parts = list(subschemas(schema))
    # Each part of a merged object lists only some of its properties.
    if any(map(_merges_objects, parts)):
        return
    for part in parts:
        listed = part.get("properties")
        is_silent = isinstance(listed, dict) and not _ASKS_FOR_MORE_KEYS & part.keys()
        if is_silent and all(name in part["properties"] for name in part.get("required", ())):
            part["additionalProperties"] = False


def subschemas(schema: object) -> Iterator[Schema]:
    """The schema and those within it, but no data that only looks like one, as in `const`."""
    pending = [schema]
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            yield part
            pending += (part.get(key) for key in _SCHEMAS + _COMBINERS)
            for key in _MAPS_OF_SCHEMAS:
                if isinstance(part.get(key), dict):
                    pending += part[key].values()


def _merges_objects(schema: Schema) -> bool:
    sources = sum(key in schema for key in ("$ref", "anyOf", "oneOf"))
    sources += len(schema["allOf"]) if isinstance(schema.get("allOf"), list) else 0
    return sources + ("properties" in schema or "required" in schema) > 1


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
