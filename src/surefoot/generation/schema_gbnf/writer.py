"""Walks a schema, writing a rule for each of its parts."""

import json
import re
from collections.abc import Sequence
from typing import Any

from surefoot.errors import GrammarError
from surefoot.generation.schema_gbnf import numbers, strings
from surefoot.generation.schema_gbnf.merging import flattened
from surefoot.generation.schema_gbnf.strings import literal
from surefoot.generation.schemas import Schema

JSON_RULES = {
    "gap": r'(" " | "\n"{1,2} [ \t]{0,32})?',
    "character": rf'{strings.plain_character()} | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{{4}})',
    "string": r'"\"" character* "\""',
    "integer": '"-"? ("0" | [1-9] [0-9]{0,15})',
    "number": 'integer ("." [0-9]{1,16})? ([eE] [-+]? [0-9]{1,2})?',
    "member": 'string gap ":" gap value gap',
    "object": '"{" gap (member ("," gap member)*)? "}"',
    "array": '"[" gap (value gap ("," gap value gap)*)? "]"',
    "value": 'object | array | string | number | "true" | "false" | "null"',
}

_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "null": (type(None),),
}
_INEXPRESSIBLE = {"multipleOf", "patternProperties", "minProperties", "maxProperties"}

_DATE = (
    r"[12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|((19|20)(0[48]|[2468][048]|[13579][26])|2000)-02-29"
)
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_HOST = r"[a-z\d]+(-[a-z\d]+)*(\.[a-z\d]+(-[a-z\d]+)*)*"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"({_DATE})T{_TIME}",
    "duration": r"P(\d+W|\d+D|(\d+D)?T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))",
    "email": rf"[\w+-]+(\.[\w+-]+)*@{_HOST}",
    "hostname": _HOST,
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": r"[\da-f]{1,4}(:[\da-f]{1,4}){7}",
    "uri": rf"[a-z]+://{_HOST}(:\d{{1,5}})?(/([\w.~/?&=+,:@-]|%[\dA-F]{{2}})*)?",
    "uuid": r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
}

_QUOTE = literal('"')
_COMMA = '"," gap'


def rules_as_text(rules: dict[str, str]) -> str:
    return "".join(f"{name} ::= {body.strip()}\n" for name, body in rules.items())


def schema_as_gbnf(schema: Schema, first_properties: Sequence[str]) -> str:
    """The schema must be one that llguidance accepts."""
    writer = _Writer(schema, first_properties)
    try:
        writer.rule(schema, "root")
    except RecursionError:
        raise GrammarError("The JSON schema is nested too deeply to become GBNF") from None
    return rules_as_text(writer.rules | JSON_RULES)


class _Writer:
    def __init__(self, document: Schema, first_properties: Sequence[str]) -> None:
        self.rules: dict[str, str] = {}
        self._document = document
        self._first_properties = first_properties
        self._names: dict[str, str] = {}

    def rule(self, schema: Schema | bool, name: str) -> str:
        """Equal schemas share a rule, which is also what ends a recursive one."""
        flat = flattened(schema, self._document)
        key = json.dumps(flat)
        if key not in self._names:
            name = self._names[key] = self._add(name, "")
            self.rules[name] = self._body(flat, name)
        return self._names[key]

    def _add(self, name: str, body: str) -> str:
        name = re.sub(r"[^a-zA-Z0-9]+", "-", name)[:60]
        while name in self.rules:
            name += f"-{len(self.rules)}"
        self.rules[name] = body
        return name

    def _body(self, schema: Schema, name: str) -> str:
        if not schema:
            return "value"
        _refuse(_INEXPRESSIBLE & schema.keys())
        for combiner in ("anyOf", "oneOf"):
            if combiner in schema:
                rest = {key: schema[key] for key in schema if key != combiner}
                options = ({"allOf": [rest, option]} for option in schema[combiner])
                return " | ".join(self.rule(option, f"{name}-option") for option in options)
        kinds = schema.get("type") or _implied_types(schema)
        kinds = [kinds] if isinstance(kinds, str) else kinds
        if "const" in schema or "enum" in schema:
            return _constants(schema, kinds)
        return " | ".join(self._of_type(kind, schema, name) for kind in kinds)

    def _of_type(self, kind: str, schema: Schema, name: str) -> str:
        match kind:
            case "object":
                return self._object(schema, name)
            case "array":
                return self._array(schema, name)
            case "string":
                return _string(schema)
            case "integer" | "number" if numbers.BOUNDS & schema.keys():
                return numbers.within_bounds(schema, whole=kind == "integer")
            case "boolean":
                return '"true" | "false"'
        return '"null"' if kind == "null" else kind

    def _object(self, schema: Schema, name: str) -> str:
        listed, required = schema.get("properties", {}), schema.get("required", [])
        others = schema.get("additionalProperties", True)
        properties = listed | {key: others for key in required if key not in listed}
        first = [key for key in self._first_properties if key in properties]
        members = []
        for key in dict.fromkeys([*first, *properties]):
            if properties[key] is not False:
                value = self.rule(properties[key], f"{name}-{key}")
                members.append((f'{_constant(key)} gap ":" gap {value} gap', key in required))
        # Built backwards: what may start the object, and what may follow a member.
        opening, following = [], ""
        if schema.get("additionalProperties", "properties" not in schema) is not False:
            key = (
                f"{_QUOTE} {strings.any_text_but(properties)} {_QUOTE}" if properties else "string"
            )
            value = self.rule(others, f"{name}-other")
            member = self._add(f"{name}-member", f'{key} gap ":" gap {value} gap')
            following = f"({_COMMA} {member})*"
            opening = [f"{member} {following}"]
        for member, is_required in reversed(members):
            following = following and self._add(f"{name}-rest", following)
            opening = [f"{member} {following}", *([] if is_required else opening)]
            following = f"({_COMMA} {member}){'' if is_required else '?'} {following}"
        inside = f"({' | '.join(opening)}){'' if required else '?'}" if opening else ""
        return f'"{{" gap {inside} "}}"'

    def _array(self, schema: Schema, name: str) -> str:
        leading, others = schema.get("prefixItems", []), schema.get("items", True)
        if isinstance(others, list):
            leading, others = others, schema.get("additionalItems", True)
        elif "items" not in schema and leading:
            others = len(leading) < schema.get("minItems", 0)
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        leading = (leading or ([] if others is False else [others]))[:most]
        inside = ""
        if others is not False and leading and most != len(leading):
            count = _count(max(0, least - len(leading)), most and most - len(leading))
            inside = f"({_COMMA} {self.rule(others, f'{name}-item')} gap){count}"
        for index, item in reversed(list(enumerate(leading))):
            element = f"{_COMMA if index else ''} {self.rule(item, f'{name}-item')} gap"
            inside = f"({element.strip()} {inside}){'' if index < least else '?'}"
        return f'"[" gap {inside} "]"'


def _string(schema: Schema) -> str:
    given = {"pattern", "format", "minLength", "maxLength"} & schema.keys()
    if given <= {"minLength", "maxLength"}:
        # Two escapes can be one character, so a string that must be long enough has no \u.
        unit = strings.matching(r"[\s\S]") if "minLength" in given else "character"
        inside = unit + _count(schema.get("minLength", 0), schema.get("maxLength"))
    else:
        _refuse(given if len(given) > 1 else set())
        inside = strings.matching(
            schema["pattern"] if "pattern" in given else _FORMATS[schema["format"]]
        )
    return f"{_QUOTE} {inside} {_QUOTE}"


def _constants(schema: Schema, kinds: list[str]) -> str:
    _refuse(schema.keys() - {"const", "enum", "type"})
    values = [schema["const"]] if "const" in schema else schema["enum"]
    return " | ".join(
        _constant(value) for value in values if any(type(value) in _TYPES[kind] for kind in kinds)
    ) or _constant(values[0])


def _constant(value: Any) -> str:
    return literal(json.dumps(value, ensure_ascii=False))


def _implied_types(schema: Schema) -> list[str]:
    if {"properties", "required", "additionalProperties"} & schema.keys():
        return ["object"]
    return ["array"] if {"items", "prefixItems"} & schema.keys() else list(_TYPES)


def _count(least: int, most: int | None) -> str:
    return f"{{{least},{'' if most is None else most}}}"


def _refuse(keywords: set[str]) -> None:
    if keywords:
        raise GrammarError(
            f"GBNF cannot express this use of {', '.join(map(repr, sorted(keywords)))}: "
            "LlamaGrammar.from_json_schema() can"
        )
