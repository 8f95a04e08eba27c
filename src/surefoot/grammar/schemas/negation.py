"""The ways in which a value can fail a schema, as schemas."""

import itertools
from collections.abc import Iterator
from typing import Any

from surefoot.grammar.schemas import formats
from surefoot.grammar.schemas.document import Document
from surefoot.grammar.schemas.keywords import (
    LARGEST_COUNT,
    TYPES,
    Schema,
    allows_anything,
    kinds_of,
)

_OPPOSITE_BOUNDS = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}
_COUNTED = {"Length": "string", "Items": "array", "Properties": "object"}
_MOST_PAIRED = 8  # Branches of a `oneOf`, of which any two might both fit.


class Exclusion(dict[str, Any]):
    """A part whose `not` cannot be taken apart further. It has an `enum`, a `pattern`, or the
    `type` of integers, and the shapes themselves leave those out."""


class Negations:
    """Parts are known by their identity, so each is made once."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._denials: dict[int, Schema] = {}
        self._failures: dict[int, Schema] = {}

    def denial(self, schema: Schema | bool) -> Schema | bool:
        """To be worked out later, since a schema may hold itself."""
        if schema is False or allows_anything(schema):
            return schema is False
        return self._denials.setdefault(id(schema), {"not": schema})

    def failures(self, schema: Schema | bool) -> Schema | bool:
        """Allows every value that the schema does not. If more, the document is told."""
        if isinstance(schema, bool):
            return not schema
        if id(schema) not in self._failures:
            ways = [way for keyword in schema for way in self._ways(schema, keyword)]
            self._document.budget.spend(4 * len(ways))
            self._failures[id(schema)] = {"anyOf": ways}
        return self._failures[id(schema)]

    def _ways(self, part: Schema, keyword: str) -> Iterator[Schema | bool]:
        given, deny = part[keyword], self.denial
        match keyword:
            case "$ref":
                yield deny(self._document.target(part))
            case "not":
                yield given
            case "allOf":
                yield from map(deny, given)
            case "anyOf" | "oneOf":
                yield {"allOf": list(map(deny, given))}
                if keyword == "oneOf" and len(given) > _MOST_PAIRED:
                    yield self._roughly(keyword, {})
                elif keyword == "oneOf":
                    yield from ({"allOf": list(two)} for two in itertools.combinations(given, 2))
            case "if":
                yield {"allOf": [given, deny(part.get("then", True))]}
                yield {"allOf": [deny(given), deny(part.get("else", True))]}
            case "type":
                kinds = kinds_of([part])
                yield {"type": [k for k in TYPES if k not in kinds and k != "number"]}
                if "number" not in kinds:
                    no_integer = Exclusion({"type": "number", "not": {"type": "integer"}})
                    yield no_integer if "integer" in kinds else {"type": "number"}
            case "const" | "enum":
                yield Exclusion({"not": {"enum": given if keyword == "enum" else [given]}})
            case "pattern":
                yield Exclusion({"type": "string", "not": {"pattern": given}})
            case "format" if given in formats.PATTERNS or given in formats.CHECKS:
                yield self._roughly(keyword, {"type": "string"})
            case "multipleOf":
                yield self._roughly(keyword, {"type": "number"})
            case _ if keyword in _OPPOSITE_BOUNDS:
                yield {"type": "number", _OPPOSITE_BOUNDS[keyword]: given}
            case _ if keyword[:3] in ("min", "max") and (name := keyword[3:]) in _COUNTED:
                other, count = ("max", given - 1) if keyword[:3] == "min" else ("min", given + 1)
                if 0 <= count <= LARGEST_COUNT:
                    yield {"type": _COUNTED[name], other + name: count}
            case _:
                yield from ({"type": "object"} | way for way in self._of_objects(part, keyword))
                yield from ({"type": "array"} | way for way in self._of_arrays(part, keyword))

    def _of_objects(self, part: Schema, keyword: str) -> Iterator[Schema]:
        given = part[keyword]
        match keyword:
            case "properties":
                required = set(part.get("required", ()))
                for key, schema in given.items():
                    # A required key is a way to fail by being absent too.
                    if key not in required and not allows_anything(schema):
                        yield {"properties": {key: self.denial(schema)}, "required": [key]}
            case "required":
                listed = part.get("properties", {})
                yield from ({"properties": {k: self.denial(listed.get(k, True))}} for k in given)
            case "dependentSchemas":
                yield from ({"required": [k], "allOf": [self.denial(s)]} for k, s in given.items())
            case "additionalProperties" | "propertyNames" | "unevaluatedProperties":
                if not allows_anything(given):
                    yield self._roughly(keyword, {"minProperties": 1})
            case "patternProperties":
                yield self._roughly(keyword, {"minProperties": 1})

    def _of_arrays(self, part: Schema, keyword: str) -> Iterator[Schema]:
        given = part[keyword]
        match keyword:
            case "prefixItems":
                for index, schema in enumerate(given):
                    self._document.budget.spend(index)
                    leading = [*[True] * index, self.denial(schema)]
                    yield {"prefixItems": leading, "items": True, "minItems": index + 1}
            case "items" | "unevaluatedItems" if not allows_anything(given):
                way = {"contains": self.denial(given)}
                is_exact = keyword == "items" and "prefixItems" not in part
                yield way if is_exact else self._roughly(keyword, way)
            case "contains":
                is_exact = part.get("minContains", 1) == 1 and "maxContains" not in part
                yield {"items": self.denial(given)} if is_exact else self._roughly(keyword, {})
            case "uniqueItems" if given:
                yield self._roughly(keyword, {"minItems": 2})

    def _roughly(self, keyword: str, way: Schema) -> Schema:
        self._document.leave_to_check(f"the opposite of {keyword!r}")
        return way
