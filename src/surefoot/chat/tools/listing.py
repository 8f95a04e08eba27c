"""Describes a tool in a few words. Small models follow that better than a JSON schema."""

import json
from collections.abc import Mapping

from surefoot.chat.messages import paragraphs
from surefoot.chat.tools import schemas
from surefoot.chat.tools.choice import Tool
from surefoot.chat.tools.schemas import Schema

_INNER = {"array": "items", "object": "additionalProperties"}
_PLAIN_TYPES = ("string", "integer", "number", "boolean", "array", "object")


def describe_tool(tool: Tool) -> str:
    root = tool.schema
    forms = " | ".join(map(_members, schemas.Search(root).alternatives(root)))
    lines = [f"{tool.name}({forms})" + (f": {tool.description}" if tool.description else "")]
    for key in ("$defs", "definitions"):
        if isinstance(named := root.get(key), Mapping):
            lines += (f"  {name} is {_type(schema)}" for name, schema in named.items())
    return "\n".join(lines)


def flattened(definition: Schema) -> Schema:
    """For a template that fails on a tool's schema. Each argument has one plain type, and its
    description says the rest."""
    function = definition["function"]
    root = Tool(json.dumps(definition)).schema
    search, properties = schemas.Search(root), {}
    for form in search.alternatives(root):
        for key, part in schemas.properties(form).items():
            kinds = [choice["type"] for choice in search.alternatives(part)]
            kind = next((each for each in kinds if each in _PLAIN_TYPES), "string")
            items = {_INNER[kind]: {"type": "string"}} if kind in _INNER else {}
            note = f"Its JSON schema is {json.dumps(part, ensure_ascii=False)}"
            properties[key] = {"type": kind, "description": note, **items}
    named = {key: root[key] for key in ("$defs", "definitions") if key in root}
    note = f"Its schemas refer to {json.dumps(named, ensure_ascii=False)}" if named else ""
    description = paragraphs(str(function.get("description") or ""), note)
    parameters = {"type": "object", "properties": properties, "required": schemas.required(root)}
    plain = {"name": function["name"], "description": description, "parameters": parameters}
    return {"type": "function", "function": plain}


def _members(schema: Schema) -> str:
    members = []
    required = set(schemas.required(schema))
    for key, part in schemas.properties(schema).items():
        note = part.get("description") if isinstance(part, Mapping) else None
        member = f"{key}{'' if key in required else '?'}: {_type(part)}"
        members.append(f"{member} ({note})" if note else member)
    return ", ".join(members)


def _type(schema: object) -> str:
    if not isinstance(schema, Mapping):
        return "any"
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2].strip("#") or "object"
    for key, joint in (("anyOf", " | "), ("oneOf", " | "), ("allOf", " & ")):
        if parts := schemas.listed(schema.get(key)):
            return joint.join(map(_type, parts))
    if values := [schema["const"]] if "const" in schema else schemas.listed(schema.get("enum")):
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
    if "items" in schema:
        return f"[{_type(schema['items'])}]"
    if schemas.properties(schema):
        return f"{{{_members(schema)}}}"
    kinds = schema.get("type", "any")
    return " | ".join(map(str, schemas.listed(kinds) or [kinds]))
