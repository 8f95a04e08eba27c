"""Whatever a schema's grammar lets through is valid, by the `jsonschema` package."""

import json

import jsonschema
import numpy as np
import pytest
from grammar_walks import both_routes, through_gbnf

from support.json_schemas import INTEGER, SCHEMAS
from surefoot.errors import ArgumentWarning, GrammarError
from surefoot.grammar.grammar import Grammar
from surefoot.llama_grammar import LlamaGrammar, json_schema_to_gbnf


@both_routes
@pytest.mark.parametrize("name", SCHEMAS)
def test_random_replies_are_valid(walker, route, name):
    schema, example = SCHEMAS[name]
    grammar, rng = route(schema), np.random.default_rng(0)
    for style in ({}, {"indent": 4}, {"separators": (",", ":")}):
        assert walker.accepts(grammar, json.dumps(example, ensure_ascii=False, **style))
    replies = [reply for _ in range(20) if (reply := walker.random_reply(grammar, rng))]
    assert len(replies) >= 5
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    for reply in replies:
        validator.validate(json.loads(reply))


@both_routes
def test_whitespace_is_bounded(walker, route):
    grammar = route({"type": "array"})
    for padded in ("[  1]", "[\n\n\n1]", "[\n" + " " * 33 + "1]", "[\n \n 1]", " [1]", "[1] "):
        assert not walker.accepts(grammar, padded)


@both_routes
def test_properties_imply_an_object(walker, route):
    assert not walker.accepts(route({"properties": {"a": INTEGER}}), "1")


@both_routes
def test_escaped_characters(walker, route):
    assert walker.accepts(
        route({"properties": {"a": {"type": "string"}}}), json.dumps({"a": "é😀"})
    )


def test_a_schema_may_choose_its_whitespace(walker):
    grammar = Grammar.from_json_schema(
        {"type": "array", "x-guidance": {"whitespace_flexible": False}}
    )
    assert walker.accepts(grammar, "[1,2]")
    assert not walker.accepts(grammar, "[1, 2]")


@both_routes
def test_only_listed_properties_unless_others_are_asked_for(walker, route):
    schema = {"type": "object", "properties": {"a": INTEGER}}
    assert not walker.accepts(route(schema), '{"a": 1, "b": 2}')
    assert schema == {"type": "object", "properties": {"a": INTEGER}}
    opened = route(schema | {"additionalProperties": True})
    assert walker.accepts(opened, '{"a": 1, "b": 2}')
    assert not walker.accepts(opened, '{"a": 1, "a": "x"}')
    assert not walker.accepts(opened, '{"a": 1, "\\u0061": "x"}')


@pytest.mark.parametrize(
    "bounds",
    [
        {"minimum": 0},
        {"exclusiveMaximum": -9},
        {"minimum": -105, "maximum": 99.5},
        {"exclusiveMinimum": 0.95, "exclusiveMaximum": 10},
        {"minimum": 7, "maximum": 7},
    ],
)
def test_bounds_in_gbnf_are_exact(walker, bounds):
    texts = ["0", "0.0", "0.95", "0.951", "9.999", "10.0", "99.5", "99.51", "-9.0", "-9.01", "7.00"]
    texts += map(str, [1, 6, 7, 8, 9, 10, 99, 100, 12345, -1, -9, -10, -99, -100, -105, -106])
    for kind in ("integer", "number"):
        schema = {"type": kind, **bounds}
        grammar, is_valid = through_gbnf(schema), jsonschema.Draft202012Validator(schema).is_valid
        for text in texts:
            if kind == "number" or "." not in text:
                assert walker.accepts(grammar, text) == is_valid(json.loads(text)), (kind, text)


def test_property_order_in_gbnf(walker):
    grammar = through_gbnf({"properties": dict.fromkeys("abc", INTEGER)}, ["c", "z"])
    assert walker.accepts(grammar, '{"c": 1, "a": 2}')
    assert not walker.accepts(grammar, '{"a": 1, "c": 2}')


@pytest.mark.parametrize(
    ("schema", "fault"),
    [
        ("{'type': 'object'}", "not valid JSON"),
        ({"enum": [float("nan")]}, "NaN"),
        ({"type": int}, "not valid JSON"),
        ("[]", "must be an object"),
        (None, "must be an object"),
        ({"type": "str"}, "Invalid type: str"),
        ({"name": "string", "age": "integer"}, "allow anything.*'age', 'name'"),
        ({"type": "object", "required": True}, "required"),
        ({"type": "object", "dependentRequired": {"a": "b"}}, "dependentRequired"),
        ({"oneOf": [INTEGER, {"type": "integer"}]}, "Unsatisfiable"),
        ({"properties": {"a": {"not": {}}}, "required": ["a"]}, "no value fits its part 'a'"),
        ({"type": "string", "format": "uuid", "maxLength": 5}, "Unsatisfiable"),
        ({"type": "string", "pattern": "^(?!a)a"}, "Unsatisfiable"),
        ({"items": {"enum": [1, 1.0, 2]}, "uniqueItems": True, "minItems": 3}, "Unsatisfiable"),
        ({"type": "object", "propertyNames": {"const": "a"}, "minProperties": 2}, "Unsatisfiable"),
        ({"$ref": "#/$defs/Missing"}, "Missing"),
        ({"$ref": "other.json"}, "other.json"),
        ({"type": "string", "pattern": "(a"}, "never closed"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "Unsatisfiable"),
    ],
)
def test_faults_are_named(schema, fault):
    for convert in (LlamaGrammar.from_json_schema, json_schema_to_gbnf):
        with pytest.raises(GrammarError, match=fault):
            convert(schema)


@pytest.mark.parametrize(
    ("schema", "fault"),
    [
        ({"type": "integer", "multipleOf": 3}, "multipleOf"),
        ({"type": "string", "pattern": "a+", "maxLength": 3}, "maxLength"),
        ({"type": "string", "pattern": "^(?!a)"}, "look-around"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "integer", "not": {"multipleOf": 2}}, "opposite of 'multipleOf'"),
        ({"type": "array", "contains": INTEGER, "maxContains": 2}, "contains"),
        ({"type": "object", "unevaluatedProperties": INTEGER}, "unevaluatedProperties"),
    ],
)
def test_what_only_gbnf_cannot_express(schema, fault):
    LlamaGrammar.from_json_schema(schema)
    with pytest.raises(GrammarError, match=fault):
        json_schema_to_gbnf(schema)


def test_a_long_chain_of_references_does_not_overflow_the_stack(walker):
    lists = {
        f"d{i}": {"type": "array", "items": {"$ref": f"#/$defs/d{i + 1}"}} for i in range(2000)
    }
    grammar = Grammar.from_json_schema({"$ref": "#/$defs/d0", "$defs": lists | {"d2000": {}}})
    assert walker.accepts(grammar, "[[], [[]]]")


def test_an_unknown_format_warns(walker):
    schema = {"properties": {"format": {"type": "string", "format": "path"}}}
    with pytest.warns(ArgumentWarning, match="'path' is not enforced"):
        grammar = Grammar.from_json_schema(schema)
    assert walker.accepts(grammar, '{"format": "x"}')
    assert not walker.accepts(grammar, '{"format": 1}')
