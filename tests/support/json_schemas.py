"""JSON schemas as people write them, each with a value that it must allow."""

NODE = {
    "type": "object",
    "properties": {"next": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}},
    "required": ["next"],
}


def _pet(kind, **properties):
    properties = {"kind": {"const": kind, "type": "string"}, **properties}
    return {"type": "object", "properties": properties, "required": list(properties)}


INTEGER, STRING, BOOLEAN = {"type": "integer"}, {"type": "string"}, {"type": "boolean"}

SCHEMAS = {
    "anything": ({}, [1, {"a": None}]),
    "any object": ({"type": "object"}, {"a": [1.5], "b": "é\n"}),
    "optional properties": (
        {
            "type": "object",
            "properties": {"a": INTEGER, 'b"é': STRING, "c": BOOLEAN, "d": INTEGER},
            "required": ["c"],
        },
        {'b"é': "x", "c": True},
    ),
    "further properties": (
        {"type": "object", "properties": {"a": INTEGER}, "additionalProperties": BOOLEAN},
        {"a": 1, "ab": True, "": False},
    ),
    "required but unlisted": ({"type": "object", "required": ["a"]}, {"a": 1}),
    "map": ({"type": "object", "additionalProperties": INTEGER}, {"x": 1, "y": 2}),
    "recursion": ({"$defs": {"Node": NODE}, "$ref": "#/$defs/Node"}, {"next": {"next": None}}),
    "union": (
        {"oneOf": [_pet("cat", lives=INTEGER), _pet("dog", name=STRING)]},
        {"kind": "dog", "name": "Rex"},
    ),
    "merged": (
        {"allOf": [_pet("cat"), {"properties": {"age": INTEGER}, "required": ["age"]}]},
        {"kind": "cat", "age": 3},
    ),
    "enum": ({"enum": ["a\\b", 1, None, {"x": [1]}]}, "a\\b"),
    "types": ({"type": ["string", "null"], "minLength": 2, "maxLength": 3}, "é\n"),
    "list": ({"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3}, [1, -2, 30]),
    "empty list": ({"type": "array", "maxItems": 0}, []),
    "tuple": (
        {"type": "array", "prefixItems": [STRING, BOOLEAN], "minItems": 2, "maxItems": 2},
        ["a", False],
    ),
    "integer bounds": ({"type": "integer", "minimum": -12, "exclusiveMaximum": 1203}, 1202),
    "number bounds": ({"type": "number", "exclusiveMinimum": -0.25, "maximum": 1}, 0.075),
    "pattern": ({"type": "string", "pattern": r'^(?:[A-Z]\d{2}|[^a-z\s]{1,9}?)["\\.]$'}, 'A12"'),
    "date": ({"type": "string", "format": "date"}, "2024-02-29"),
    "uuid": ({"type": "string", "format": "uuid"}, "123e4567-e89b-12d3-a456-426614174000"),
    "ipv4": ({"type": "string", "format": "ipv4"}, "192.0.2.255"),
    "email": ({"type": "string", "format": "email"}, "a.b@example.org"),
}
