"""The grammar itself gives right values: judged by `jsonschema`, pydantic and arithmetic."""

import datetime
import json
import random
import re
from fractions import Fraction
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from grammar_walks import both_routes, through_gbnf
from hypothesis import given, settings
from hypothesis import strategies as st
from random_schemas import random_schema

from support.json_schemas import INTEGER, STRING
from support.sizes import full
from surefoot.errors import GrammarError
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.schemas.document import Document
from surefoot.grammar.schemas.expansion import expand
from surefoot.grammar.schemas.numbers import number_pattern

LARGE = 1234567890123456789


def is_valid(schema, text):
    judge = jsonschema.Draft202012Validator
    return judge(schema, format_checker=judge.FORMAT_CHECKER).is_valid(json.loads(text))


def replies(walker, grammar, count):
    rng = np.random.default_rng(0)
    return [reply for _ in range(count) if (reply := walker.random_reply(grammar, rng, 200))]


@both_routes
@pytest.mark.parametrize("value", [LARGE, -(10**30) - 1, 1e-300, 0.1, [LARGE], {"a": LARGE}])
def test_constants_are_exact(walker, route, value):
    for schema in ({"enum": [value]}, {"const": value}):
        assert [json.loads(reply) for reply in replies(walker, route(schema), 2)] == [value] * 2


@both_routes
def test_large_bounds_are_exact(walker, route):
    grammar = route({"type": "integer", "exclusiveMinimum": LARGE, "maximum": LARGE + 2})
    allowed = [step for step in range(-1, 5) if walker.accepts(grammar, str(LARGE + step))]
    assert allowed == [1, 2]
    assert walker.accepts(route({"type": "integer", "maximum": 2**256}), str(2**256))


@both_routes
def test_a_constant_must_fit_the_keywords_beside_it(walker, route):
    grammar = route({"enum": [1, 5, 1.5, "a", "abc"], "minimum": 2, "pattern": "b"})
    assert set(replies(walker, grammar, 30)) == {"5", '"abc"'}


@both_routes
def test_only_real_dates(walker, route):
    date, moment = (route({"type": "string", "format": name}) for name in ("date", "date-time"))
    for day in ("2024-02-29", "2000-02-29", "1600-02-29", "0001-01-01", "2023-12-31"):
        assert walker.accepts(date, f'"{day}"')
        assert walker.accepts(moment, f'"{day}T23:59:59.123456789+01:00"')
    for day in ("2023-02-29", "1900-02-29", "0000-01-01", "0000-02-29", "2023-04-31"):
        assert not walker.accepts(date, f'"{day}"')
        assert not walker.accepts(moment, f'"{day}T00:00:00Z"')
    assert not walker.accepts(moment, '"2023-01-01T00:00:60Z"')


PYDANTIC_STRINGS = [
    (pydantic.UUID4, "123e4567-e89b-42d3-a456-426614174000"),
    (pydantic.UUID1, "123e4567-e89b-12d3-a456-426614174000"),
    (datetime.date, "2024-02-29"),
    (datetime.datetime, "2024-02-29T12:00:00Z"),
    (datetime.time, "12:00:00.5-03:30"),
    (datetime.timedelta, "P1DT2H30M"),
    (pydantic.IPvAnyAddress, "2001:db8::1"),
    (pydantic.IPvAnyInterface, "192.0.2.7/24"),
    (pydantic.Base64Bytes, "aGk="),
    (pydantic.Base64UrlBytes, "-_8="),
]


@both_routes
@pytest.mark.parametrize(("kind", "example"), PYDANTIC_STRINGS)
def test_pydantic_reads_every_value_of_its_formats(walker, route, kind, example):
    adapter = pydantic.TypeAdapter(kind)
    grammar = route(adapter.json_schema())
    assert walker.accepts(grammar, json.dumps(example))
    texts = replies(walker, grammar, 8)
    assert len(texts) > 4
    for text in texts:
        adapter.validate_json(text)


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("uuid4", [], ["", "123e4567-e89b-12d3-a456-426614174000"]),
        (
            "uri",
            ["https://u@a.org:8080/b%20?c=/#d", "mailto:a@b.org", "file:///a"],
            ["a", "a://b c"],
        ),
        ("uri-reference", ["../a?b", "/a:b", "#c"], ["a b", ":"]),
        ("email", ["o'neil+x@mail.a-b.org"], ["a@", "a..b@c.org", "a@-b.org"]),
        ("hostname", ["localhost", "3m.a-b.org"], ["a_b", "a" * 64]),
        ("ipv6", ["::", "::1", "1::", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2:3:4::5:6:7:8"]),
        ("json-pointer", ["", "/a~1b/é"], ["a", "/~2"]),
    ],
)
def test_formats_beside_a_length(walker, name, valid, invalid):
    grammar = Grammar.from_json_schema({"type": "string", "format": name, "maxLength": 2083})
    assert [text for text in valid + invalid if walker.accepts(grammar, f'"{text}"')] == valid


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(9, gt=0, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friend: "Dog | None" = None


class Home(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    place: tuple[float, bool]
    share: float = pydantic.Field(gt=0, lt=1)
    counts: dict[str, int] = pydantic.Field(min_length=1, max_length=1)


@both_routes
def test_pydantic_reads_every_value_of_its_models(walker, route):
    texts = replies(walker, route(Home.model_json_schema()), 12)
    assert len(texts) > 2
    for text in texts:
        Home.model_validate_json(text)


@pytest.mark.parametrize("schema", [{"minProperties": 2}, {"additionalProperties": INTEGER}])
def test_no_key_comes_twice(walker, schema):
    grammar = Grammar.from_json_schema({"type": "object"} | schema)
    assert walker.accepts(grammar, '{"a":1,"ab":2,"":3}')
    for text in ('{"a":1,"a":2}', '{"a":1,"\\u0061":2}', '{"\\"":1,"b":2,"\\"":3}', '{"":1,"":2}'):
        assert not walker.accepts(grammar, text)


def test_keys_of_other_objects_and_strings_are_no_repeats(walker):
    value = {"a": {"a": "a", "b": ["b", "b"]}, "b": [{"a": 1}, {"a": '{"a":1,"a":2}'}]}
    assert walker.accepts(Grammar.json_object(), json.dumps(value))
    assert not walker.accepts(Grammar.json_object(), '{"a": {"b": [{}]}, "a": 1}')


@both_routes
def test_optional_properties_are_counted(walker, route):
    listed = {"properties": dict.fromkeys("abcd", INTEGER), "additionalProperties": False}
    schema = listed | {"required": ["b"], "minProperties": 2, "maxProperties": 3}
    grammar = route(schema)
    for bits in range(16):
        text = json.dumps({key: 1 for at, key in enumerate("abcd") if bits >> at & 1})
        assert walker.accepts(grammar, text) == is_valid(schema, text), text


@both_routes
def test_a_length_counts_characters_and_not_escapes(walker, route):
    schema = STRING | {"minLength": 2, "maxLength": 2}
    grammar = route(schema)
    for text in (r'"\n\""', '"😀é"', r'"\ud83d\ude00"', r'"\n"', '"abc"'):
        assert walker.accepts(grammar, text) == is_valid(schema, text), text


@both_routes
def test_a_negated_class_leaves_out_what_python_would(walker, route):
    grammar = route(STRING | {"pattern": r"^\D[^\w]$"})
    assert [walker.accepts(grammar, f'"{text}"') for text in ("é-", "٣-", "-é")] == [1, 0, 0]


@pytest.mark.parametrize(
    ("schema", "start", "digit"),
    [
        ({"type": "number", "minimum": 0, "maximum": 1}, "0.", "0"),
        ({"type": "number", "minimum": 0, "maximum": 1}, "1.", "0"),
        ({"type": "number"}, "", "9"),
        ({"type": "number"}, "1e", "0"),
        ({"type": "number"}, "1e-", "9"),
        ({"type": "integer", "minimum": 5}, "", "9"),
        ({"type": "integer", "maximum": 0}, "-", "1"),
        ({}, '{"a":[0.', "3"),
        ({"type": "string", "format": "time"}, '"00:00:00.', "0"),
        ({"type": "string", "format": "duration"}, '"P', "1"),
        ({"type": "number", "multipleOf": 0.25}, "0.5", "0"),
        ({"type": "integer", "multipleOf": 3}, "", "3"),
    ],
)
def test_digits_are_bounded(walker, schema, start, digit):
    routes = [Grammar.from_json_schema, *[through_gbnf] * ("multipleOf" not in schema)]
    for route in routes:
        matcher, count = walker.matcher(route(schema), start.encode()), 0
        while ord(digit) in walker.allowed(matcher) and count <= 20:
            matcher.accept(ord(digit))
            count += 1
        assert 0 < count <= 20


@both_routes
def test_numbers_as_programs_print_them_are_allowed(walker, route):
    anything, positive = route({"type": "number"}), route({"type": "number", "minimum": 0})
    for number in (2**64, 6.02e23, 1.6e-19, 1 / 3, 0.00012345678901234567, 1e-7, 0.0):
        assert walker.accepts(anything, repr(-number))
        assert walker.accepts(positive, repr(number))
    assert not walker.accepts(anything, "9e999")


@both_routes
def test_rounding_cannot_carry_a_number_across_a_bound(walker, route):
    grammar = route({"type": "number", "exclusiveMinimum": 0.1, "exclusiveMaximum": 1})
    assert not walker.accepts(grammar, "0.99999999999999999999")
    assert not walker.accepts(grammar, "0.10000000000000000001")
    assert walker.accepts(grammar, "0.9999999999999999")


decimals = st.decimals(-1200, 1200, places=2) | st.decimals(-2, 2, places=3)


@settings(max_examples=100)
@given(decimals, decimals, decimals)
def test_a_range_holds_exactly_the_numbers_within_it(first, second, other):
    low, high = sorted([first, second])
    pattern = re.compile(number_pattern(Fraction(low), Fraction(high), whole=False))
    for number in (
        other,
        low,
        high,
        low - other.scaleb(-6),
        high + other.scaleb(-6),
        (low + high) / 2,
    ):
        number = number or abs(number)
        for text in (f"{number:f}", f"{number.normalize():f}"):
            assert bool(pattern.fullmatch(text)) == (low <= number <= high), text
        assert not pattern.fullmatch(f"{number:e}") or low <= number <= high


def test_older_drafts_spellings(walker):
    schema = {
        "type": "array",
        "items": [{"type": "integer", "minimum": 1, "exclusiveMinimum": True}],
        "additionalItems": {"$ref": "#/items/0"},
    }
    grammar = Grammar.from_json_schema(schema)
    assert walker.accepts(grammar, "[2, 3]")
    grammar.check_reply("[2, 3]")
    for text in ("[1]", "[2, 1]"):
        assert not walker.accepts(grammar, text)
        with pytest.raises(GrammarError, match="less than or equal"):
            grammar.check_reply(text)


def test_references_by_id_and_anchor(walker):
    inner = {"$id": "urn:example:inner", "$ref": "#/$defs/n", "$defs": {"n": {"const": 2}}}
    schema = {
        "$id": "urn:example:outer/a",
        "prefixItems": [{"$ref": "#one"}, inner],
        "minItems": 2,
        "$defs": {"n": {"$anchor": "one", "const": 1}},
    }
    grammar = Grammar.from_json_schema(schema)
    assert json.loads(*replies(walker, grammar, 1)) == [1, 2]
    grammar.check_reply("[1, 2]")


@pytest.mark.parametrize("seeds", [range(40), full(range(40, 1000))], ids=["few", "many"])
def test_random_schemas(walker, seeds):
    """Their replies end, the last check agrees with jsonschema, and it has little to reject."""
    judged = rejected = 0
    for seed in seeds:
        schema = random_schema(random.Random(seed))
        for route in (Grammar.from_json_schema, through_gbnf)[: 2 if seed % 4 == 0 else 1]:
            try:
                walker.matcher(grammar := route(schema))
            except GrammarError:
                continue
            for reply in replies(walker, grammar, 3):
                judged += 1
                if is_valid(schema, reply):
                    grammar.check_reply(reply)
                    continue
                assert needs_the_check(schema), (schema, reply)
                with pytest.raises(GrammarError, match="does not fit"):
                    grammar.check_reply(reply)
                rejected += 1
    assert judged > 2 * len(seeds)
    assert rejected < judged / 10


def needs_the_check(schema):
    document = Document(schema)
    expand(document)
    return document.left_to_check or re.search(r"uniqueItems|\\1", json.dumps(schema))
