"""Negations, conditions, sets and assertions, as programs write them. Others' code is the judge."""

import decimal
import enum
import itertools
import json
import re
import uuid
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from grammar_walks import through_gbnf

from support.json_schemas import BOOLEAN, INTEGER, STRING
from surefoot import Llama
from surefoot.errors import GrammarError
from surefoot.grammar.grammar import Grammar


def subsets(keys):
    """Objects with their keys in order."""
    sizes = range(len(keys) + 1)
    return [dict.fromkeys(some, 1) for n in sizes for some in itertools.combinations(keys, n)]


def kind_is(kind):
    return {"properties": {"kind": {"const": kind}}}


ABC = {"type": "object", "properties": dict.fromkeys("abc", INTEGER)}
KINDS = {"properties": {"kind": {"enum": [*"abcdefghij"]}} | dict.fromkeys("abcdefghij", INTEGER)}
SCALARS = [None, True, False, 0, 1, 2, -3, 1.5, 7, "", "a", "ab", 'a"\n', "b"]
LISTS = [list(each) for n in range(4) for each in itertools.product([1, 10, "a"], repeat=n)]

# Each with values among which its grammar allows exactly the valid ones.
EXACT = {
    "not a type": ({"not": {"type": ["string", "null"]}}, SCALARS),
    "not a constant": ({"not": {"enum": [None, False, 1, 1.5, "a", 'a"\n']}}, SCALARS),
    "not a range": (INTEGER | {"not": {"minimum": 1, "exclusiveMaximum": 7}}, SCALARS),
    "not not": ({"not": {"not": {"anyOf": [BOOLEAN, {"const": "a"}]}}}, SCALARS),
    "never": ({"anyOf": [{"not": {}}, STRING]}, SCALARS),
    "not both": (ABC | {"not": {"required": ["a", "c"]}}, subsets("abc")),
    "one key": (ABC | {"oneOf": [{"required": [key]} for key in "abc"]}, subsets("abc")),
    "one of strings": ({"oneOf": [STRING, {"enum": ["a", 1]}]}, SCALARS),
    "dependent keys": (ABC | {"dependentRequired": {"c": ["a"], "a": ["b"]}}, subsets("abc")),
    "dependent schemas": (ABC | {"dependentSchemas": {"b": {"maxProperties": 1}}}, subsets("abc")),
    "if else": ({"if": STRING, "then": {"minLength": 2}, "else": BOOLEAN}, SCALARS),
    "ten ifs": (
        KINDS | {"allOf": [{"if": kind_is(k), "then": {"required": [k]}} for k in "abcdefghij"]},
        [{"kind": kind, key: 1} for kind in "aj" for key in "abj"],
    ),
    "names": ({"type": "object", "propertyNames": {"pattern": "^[ab]$"}}, subsets("abc")),
    "repeats": ({"type": "array", "uniqueItems": False, "maxItems": 2}, LISTS),
}
EXACT_BUT_NOT_IN_GBNF = {
    "not a pattern": (STRING | {"not": {"pattern": r"^a\W|b"}}, SCALARS),
    "not an integer": ({"oneOf": [INTEGER, {"type": "number"}]}, SCALARS),
    "a set": ({"items": {"enum": [1, 10, "a"]}, "uniqueItems": True, "minItems": 2}, LISTS),
    "a small set": (
        {"items": INTEGER | {"minimum": 0, "maximum": 20}, "uniqueItems": True, "maxItems": 2},
        LISTS,
    ),
    "keys in any order": (
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}},
        [*subsets("abc"), *subsets("ba")],
    ),
    "unevaluated keys": (
        {"allOf": [{"properties": {k: INTEGER}} for k in "ab"], "unevaluatedProperties": False},
        subsets("abc"),
    ),
    "unevaluated items": ({"allOf": [{"prefixItems": [{}]}], "unevaluatedItems": STRING}, LISTS),
    "a large step": (
        INTEGER | {"multipleOf": 2**20, "minimum": 0, "maximum": 2**30},
        [0, 1, 2**21],
    ),
}


def passes(grammar, text):
    try:
        grammar.check_reply(text)
    except GrammarError:
        return False
    return True


@pytest.mark.parametrize("name", EXACT | EXACT_BUT_NOT_IN_GBNF)
def test_the_grammar_allows_just_the_valid_values(walker, name):
    schema, values = (EXACT | EXACT_BUT_NOT_IN_GBNF)[name]
    valid = list(filter(jsonschema.Draft202012Validator(schema).is_valid, values))
    assert 0 < len(valid) < len(values)
    grammar = Grammar.from_json_schema(schema)
    assert [value for value in values if passes(grammar, json.dumps(value))] == valid
    assert [value for value in values if walker.accepts(grammar, json.dumps(value))] == valid
    if name in EXACT:
        allowed = [v for v in values if walker.accepts(through_gbnf(schema), json.dumps(v))]
        assert allowed == valid


TEXTS = ["".join(each) for n in range(4) for each in itertools.product('a1."', repeat=n)]


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$",  # pydantic's Decimal, in 2.12.
        r"^(?!^[-+.]*$)(?:\d{0,1}|(?=[\d.]{1,2}$)\d*\.\d{0,2})$",
        r"^(?!\.)(?!.*\.\.)[\w.]+$",
        r"^(?=.*[a-z])(?=.*\d).{3,}$",
        r"^a(?=\W)",
        r"^((?!a1).)*$",
        r'^.+(?<![."])$',
        r"(^|\.)a($|1)",
        r"(?i)^A[^\w]?$",
    ],
)
def test_assertions_in_patterns(walker, pattern):
    grammar = Grammar.from_json_schema(STRING | {"pattern": pattern})
    allowed = [text for text in TEXTS if walker.accepts(grammar, json.dumps(text))]
    assert allowed == list(filter(re.compile(pattern).search, TEXTS))


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (STRING | {"pattern": r"^(?<a>\w)\k<a>\u{e9}$"}, "aaé", "abé"),
        (STRING | {"pattern": r"\ba"}, "b a", "ba"),
        (STRING | {"maxLength": 10_001}, "a", "a" * 10_002),
        ({"oneOf": [STRING | {"format": "uri"}, STRING | {"maxLength": 3}]}, "a", "a:b"),
        (INTEGER | {"not": {"multipleOf": 2}}, 1, 2),
        (INTEGER | {"multipleOf": 123_456_789}, 246_913_578, 5),
        ({"items": {"type": "object"}, "uniqueItems": True}, [{"a": 1}, {"a": True}], [{}, {}]),
        ({"type": "array", "contains": INTEGER, "maxContains": 2}, [1, "a", 2], [1, 2, 3]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_last_check_does_the_rest(walker, schema, valid, invalid):
    grammar = Grammar.from_json_schema(schema)
    assert walker.accepts(grammar, json.dumps(valid, ensure_ascii=False))
    assert [passes(grammar, json.dumps(each)) for each in (valid, invalid)] == [True, False]


def test_a_long_string_is_not_counted(walker):
    """Counting would use up the lexer's states."""
    assert "524288" not in Grammar.from_json_schema(STRING | {"maxLength": 524_288}).text
    assert not walker.accepts(Grammar.from_json_schema(STRING | {"maxLength": 2}), '"abc"')


def test_conditions_past_the_room_for_cases_are_checked(walker):
    keys = [f"k{n}" for n in range(30)]
    schema = {"properties": dict.fromkeys(["a", *keys], INTEGER)}
    grammar = Grammar.from_json_schema(schema | {"dependentRequired": {k: ["a"] for k in keys}})
    assert walker.accepts(grammar, '{"a": 1, "k29": 1}')
    assert not walker.accepts(grammar, '{"k0": 1}')
    assert not passes(grammar, '{"k29": 1}')


def test_contained_items_come_first(walker):
    grammar = Grammar.from_json_schema({"items": INTEGER, "contains": {"minimum": 5}})
    assert [walker.accepts(grammar, text) for text in ("[5, 1]", "[1]", "[]")] == [1, 0, 0]


def test_cents_are_multiples_of_a_hundredth(walker):
    grammar = Grammar.from_json_schema({"type": "number", "multipleOf": 0.01})
    assert walker.accepts(grammar, "19.99")
    assert [passes(grammar, text) for text in ("19.99", "19.999")] == [True, False]


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (INTEGER | {"nullable": True}, None, "a"),
        ({"$ref": "#/$defs/a", "nullable": True, "$defs": {"a": {"enum": [1]}}}, None, 2),
        (ABC | {"dependencies": {"a": ["b"], "c": False}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"type": "array", "items": {"$recursiveRef": "#"}}, [[[]]], [1]),
        ({"properties": {"a": {"properties": {}}}}, {"a": {"free": 1}}, {"a": 1, "b": 1}),
    ],
)
def test_other_dialects(walker, schema, valid, invalid):
    grammar = Grammar.from_json_schema(schema)
    assert walker.accepts(grammar, json.dumps(valid))
    assert not walker.accepts(grammar, json.dumps(invalid))
    grammar.check_reply(json.dumps(valid))


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"
    BLUE = "blue"


@pytest.mark.parametrize(
    "kind",
    [
        frozenset[Colour],
        dict[Literal["a", "b"], bool],
        dict[Colour, bool],
        dict[uuid.UUID, bool],
        dict[Annotated[str, pydantic.Field(pattern="^a", max_length=4)], bool],
        Annotated[int, pydantic.Field(ge=-(2**63), lt=2**63)],
        Annotated[int, pydantic.Field(ge=0, lt=2**64)],
        Annotated[str, pydantic.Field(pattern=re.compile(r"^(?!a)\w{2}$"))],
    ],
)
def test_pydantic_reads_every_value(walker, kind):
    adapter, rng = pydantic.TypeAdapter(kind), np.random.default_rng(0)
    grammar = Grammar.from_json_schema(adapter.json_schema())
    texts = [text for _ in range(12) if (text := walker.random_reply(grammar, rng, 200))]
    assert len(set(texts)) > 1
    for text in texts:
        adapter.validate_json(text)
        grammar.check_reply(text)


class Order(pydantic.BaseModel):
    colours: set[Colour] = pydantic.Field(min_length=2)
    counts: dict[Literal["cups", "plates"], int]
    customer: str = pydantic.Field(pattern=re.compile(r"^(?!\s)[A-Za-z ]{1,20}$"))
    price: decimal.Decimal = pydantic.Field(allow_inf_nan=False)


@pytest.mark.full
def test_a_real_model_fills_in_a_pydantic_model(smollm_f16):
    asked = "Ada ordered 2 plates and 3 cups, in red and blue, for 19.99. Give the order as JSON."
    with Llama(smollm_f16, device="cpu") as llm:
        reply = llm.create_chat_completion(
            [{"role": "user", "content": asked}],
            response_format={"type": "json_object", "schema": Order.model_json_schema()},
            temperature=0,
            max_tokens=200,
        )
    assert len(Order.model_validate_json(reply["choices"][0]["message"]["content"]).colours) >= 2
