"""Prepares a JSON schema for llguidance."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from surefoot.errors import ArgumentWarning, GrammarError
from surefoot.warn import warn

Schema = dict[str, Any]

# Room for compact, spaced and indented JSON, but not for a model to pad without end.
_WHITESPACE = r" |\n{1,2}[ \t]{0,32}"

_OPTIONS = "x-guidance"
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties")
_COMBINERS = ("allOf", "anyOf", "oneOf")
_ASKS_FOR_MORE_KEYS = {"additionalProperties", "patternProperties", "minProperties"}

_FORMATS = (
    "date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid",
)  # fmt: skip

# The keywords that llguidance enforces. It refuses JSON Schema's other constraints itself.
CONSTRAINTS = frozenset({
    "$ref", "additionalItems", "additionalProperties", "allOf", "anyOf", "const", "enum",
    "exclusiveMaximum", "exclusiveMinimum", "format", "items", "maximum", "maxItems", "maxLength",
    "maxProperties", "minimum", "minItems", "minLength", "minProperties", "multipleOf", "oneOf",
    "pattern", "patternProperties", "prefixItems", "properties", "required", "type",
})  # fmt: skip
_ANNOTATIONS = frozenset({
    "$comment", "$defs", "$id", "$schema", "default", "definitions", "deprecated", "description",
    "examples", "readOnly", "title", "writeOnly", _OPTIONS,
})  # fmt: skip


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


def check_constrains(schema: Schema) -> None:
    """By the standard, an example of a reply is a schema too: one that allows any JSON."""
    if not CONSTRAINTS & schema.keys() and (unknown := schema.keys() - _ANNOTATIONS):
        raise GrammarError(
            f"The JSON schema would allow anything: it has no keyword such as 'type' or "
            f"'properties', only {', '.join(map(repr, sorted(unknown)))}"
        )


def drop_unknown_formats(schema: Schema) -> None:
    """The standard makes `format` advice, so a reply is valid without it."""
    for part in subschemas(schema):
        if part.get("format", _FORMATS[0]) not in _FORMATS:
            name = part.pop("format")
            if part.get("type") not in ("integer", "number"):
                warn(f"The JSON schema's string format {name!r} is not enforced", ArgumentWarning)


def with_options(schema: Schema) -> Schema:
    """Adds our choice of llguidance's options, except those that the schema sets itself."""
    own = schema.get(_OPTIONS, {})
    if not isinstance(own, dict):
        raise GrammarError(f"The JSON schema's '{_OPTIONS}' must be an object")
    options: Schema = {} if "whitespace_flexible" in own else {"whitespace_pattern": _WHITESPACE}
    if any(map(_has_listed_and_other_keys, subschemas(schema))):
        # With \u, a further key could spell a listed one, and give it a value of another type.
        options["json_allowed_escapes"] = 'nrbtf\\"'
    else:
        options["json_allow_general_unicode_escapes"] = True
    return schema | {_OPTIONS: options | own}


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
        # By the standard, `properties` without a type allows any number or string as well.
        if isinstance(listed, dict) and not {"enum", "const"} & part.keys():
            part.setdefault("type", "object")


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


def _has_listed_and_other_keys(schema: Schema) -> bool:
    is_open = schema.get("additionalProperties") is not False
    return "patternProperties" in schema or ("properties" in schema and is_open)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
