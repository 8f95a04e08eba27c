"""The grammar that a request sets for the content of its reply."""

from collections.abc import Mapping

from surefoot.errors import InvalidArgumentError
from surefoot.grammar.grammar import Grammar


def answer_grammar(response_format: object, grammar: Grammar | None) -> Grammar | None:
    if response_format is None:
        return grammar
    kinds = ("text", "json_object", "json_schema")
    if not isinstance(response_format, Mapping) or response_format.get("type") not in kinds:
        raise InvalidArgumentError(
            "response_format must be a dict whose 'type' is 'text', 'json_object' or "
            f"'json_schema', not {response_format!r}"
        )
    if (kind := response_format["type"]) == "text":
        return grammar
    if grammar is not None:
        raise InvalidArgumentError(
            "A reply cannot follow both a grammar and a response_format that asks for JSON: "
            "pass only one"
        )

    described = response_format.get("json_schema") if kind == "json_schema" else None
    schema = (described if isinstance(described, Mapping) else response_format).get("schema")
    if schema is not None:
        return Grammar.from_json_schema(schema)
    if kind == "json_schema":
        raise InvalidArgumentError(
            "A response_format of type 'json_schema' needs "
            f"'json_schema': {{'schema': {{...}}}}, but is {response_format!r}"
        )
    return Grammar.json_object()
