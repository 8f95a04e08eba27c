"""Looks into the JSON schemas of tools, for syntaxes whose arguments are not written as JSON."""

import operator
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

Schema = Mapping[str, Any]

TYPES = ("string", "number", "boolean", "null", "array", "object")

# References may run in a circle, or multiply. Choices beyond this many steps are left out.
_MOST_STEPS = 2000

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


def alternatives(schema: object, root: Schema) -> Iterator[Schema]:
    """The choices that a schema leaves, each with one `type`. One that has a `const` is a value."""
    pending = deque([schema])
    for _ in range(_MOST_STEPS):
        if not pending:
            return
        if (part := pending.popleft()) is False:
            continue
        own = dict(part) if isinstance(part, Mapping) else {}
        if isinstance(reference := own.pop("$ref", None), str):
            pending.append(_merged(_follow(reference, root), own))
        elif parts := listed(own.pop("allOf", None)):
            pending.append(_merged(own, parts[0], later=parts[1:]))
        elif parts := listed(own.pop("anyOf", None) or own.pop("oneOf", None)):
            pending += (_merged(own, each) for each in parts if each is not False)
        elif values := [own["const"]] if "const" in own else listed(own.get("enum")):
            yield from ({"type": type_of(value), "const": value} for value in values)
        else:
            kinds = own.get("type") or ("object" if "properties" in own else TYPES)
            yield from (own | {"type": kind} for kind in listed(kinds) or [kinds])


def admits(schema: object, value: Any, root: Schema) -> bool:
    """As far as types, constants, bounds and keys tell."""
    return any(_fits(choice, value, root) for choice in alternatives(schema, root))


def properties(schema: Schema) -> dict[str, object]:
    """Those that are only named as required can be anything."""
    given = schema.get("properties")
    known = dict(given) if isinstance(given, Mapping) else {}
    return known | {name: True for name in required(schema) if name not in known}


def required(schema: Schema) -> list[str]:
    return [name for name in listed(schema.get("required")) if isinstance(name, str)]


def takes_any_key(schema: Schema) -> bool:
    extra = schema.get("additionalProperties")
    return not properties(schema) and (
        extra is not False if "properties" not in schema else extra not in (None, False)
    )


def standalone(schema: Schema, root: Schema) -> Schema:
    """A schema whose references point into `root`, with a copy of that to point into."""
    if (moved := _repointed(schema)) == schema:
        return schema
    copy = _repointed({key: value for key, value in root.items() if key != "$id"})
    return {**moved, "$defs": {"root": copy}}


def type_of(value: object) -> str:
    kinds = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
    return "null" if value is None else kinds.get(type(value), "object")


def listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []


def _fits(choice: Schema, value: Any, root: Schema) -> bool:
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
        return all(admits(part, item, root) for part, item in zip(parts, value, strict=False))
    if isinstance(value, dict):
        known, other = properties(choice), choice.get("additionalProperties")
        has_required = value.keys() >= set(required(choice))
        return has_required and all(admits(known.get(k, other), v, root) for k, v in value.items())
    return True


def _follow(reference: str, root: Schema) -> object:
    found: object = root
    for step in unquote(reference).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, Mapping) else None
    return found


def _repointed(part: Any) -> Any:
    if isinstance(part, list):
        return list(map(_repointed, part))
    if not isinstance(part, Mapping):
        return part
    moved = {key: _repointed(value) for key, value in part.items()}
    if isinstance(reference := part.get("$ref"), str) and reference.startswith("#"):
        moved["$ref"] = "#/$defs/root" + reference[1:]
    return moved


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
