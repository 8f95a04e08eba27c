"""Any JSON, in GBNF."""

JSON_RULES = {
    "gap": r'(" " | "\n"{1,2} [ \t]{0,32})?',
    "character": r'[^\x00-\x1F\x22\x5C\x7F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})',
    "string": r'"\"" character* "\""',
    "integer": '"-"? ("0" | [1-9] [0-9]{0,19})',
    "number": 'integer ("." [0-9]{1,20})? ([eE] [-+]? [0-9]{1,2})?',
    "member": 'string gap ":" gap value gap',
    "object": '"{" gap (member ("," gap member)*)? "}"',
    "array": '"[" gap (value gap ("," gap value gap)*)? "]"',
    "value": 'object | array | string | number | "true" | "false" | "null"',
}


def rules_as_text(rules: dict[str, str]) -> str:
    return "".join(f"{name} ::= {body.strip()}\n" for name, body in rules.items())
