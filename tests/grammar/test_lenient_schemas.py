"""A tool's schema never fails, and a fault in it loosens no more than it must."""

import copy
import json
import random

import numpy as np
import pytest
from random_schemas import random_schema

from support.json_schemas import INTEGER, STRING
from support.sizes import full
from surefoot.grammar.budget import Budget
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.rules import LarkRules
from surefoot.grammar.schemas.keywords import CONSTRAINTS
from surefoot.grammar.schemas.lark import JsonInLark, Spacing
from surefoot.grammar.schemas.lenient import any_object, loosely

JUNK = [None, True, False, -1, 0.5, 1e300, 10**400, float("inf"), "", "(", "#", "#/a", "\ud83d"]
JUNK += [[], [None], ["a"], [{}], {}, {"a": None}, {"(": {}}, {"$ref": "#"}, {"not": {}}]


def grammar_of(value):
    rules = LarkRules()
    return Grammar.from_lark(rules.text(JsonInLark(rules, Spacing()).write(value)))


def either_key(index):
    return {"anyOf": [{"required": [f"a{index}"]}, {"maxProperties": 9}]}


@pytest.mark.parametrize(
    ("part", "allowed", "refused"),
    [
        (STRING | {"pattern": "(", "maxLength": 2}, "ab", "abc"),
        (STRING | {"pattern": "((a{999}){999}){999}"}, "b", 1),
        (STRING | {"format": "path"}, "a", 1),
        (STRING | {"enum": []}, "a", 1),
        (STRING | {"required": True, "minLength": None}, "a", 1),
        (STRING | {"not": {"pattern": "("}}, "a", 1),
        ({"type": "STRING"}, "a", 1),
        ({"type": "float", "maximum": float("inf"), "minimum": 0}, 1.5, -1),
        (INTEGER | {"minimum": 2, "maximum": 1}, 7, "a"),
        (INTEGER | {"minimum": 10**400}, 7, "a"),
        ({"type": "number", "multipleOf": 1e-30, "minimum": 0}, 7, -1),
        (INTEGER | {"$ref": "other.json"}, 1, "a"),
        ({"properties": {"x": INTEGER}, "$ref": "#/$defs/gone"}, {"x": 1, "y": 1}, {"x": "a"}),
        ({"properties": {"x": "string", "y": INTEGER}}, {"x": []}, {"y": "a"}),
        ({"properties": {"x": {"not": {}}, "y": {}}, "required": ["x", "y"]}, {"y": 1}, {}),
        ({"properties": {"x": {"$ref": "#/properties/a"}}, "required": ["x"]}, {"x": {}}, 1),
        ({"properties": {"x": {}}, "additionalProperties": False, "minProperties": 2}, {}, 1),
        ({"type": "object", "propertyNames": {"type": "number"}}, {"1": 1}, 1),
        ({"oneOf": [INTEGER, {"type": "number"}]}, 1, "a"),
        ({"anyOf": [{"$ref": "#/properties/a"}, STRING], "type": "string"}, "a", 1),
        ({"items": INTEGER, "contains": {"const": 2}}, [1, 2], []),
        ({"type": "object", "allOf": list(map(either_key, range(40)))}, {}, 1),
        ({"anyOf": [{"const": [n]} for n in range(2001)]}, [5], 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_only_the_fault_is_relaxed(walker, part, allowed, refused):
    schema = {"properties": {"a": part, "b": {"const": 1}}, "required": ["a", "b"]}
    grammar = grammar_of(loosely(schema))
    calls = [{"a": allowed, "b": 1}, {"a": refused, "b": 1}, {"a": allowed, "b": 2}, {"b": 1}]
    assert [walker.accepts(grammar, json.dumps(call)) for call in calls] == [1, 0, 0, 0]


def test_past_the_budget_a_tool_keeps_its_names_and_types(walker):
    schema = {"properties": {"a": INTEGER | {"minimum": 5}}, "required": ["a"]}
    grammar = grammar_of(loosely(schema, Budget().share(0)))
    assert [walker.accepts(grammar, text) for text in ('{"a": 1}', '{"a": ""}', "{}")] == [1, 0, 0]


def test_any_text_may_be_a_pattern():
    rng = random.Random(0)
    parts = [
        *"()[]{}|*+?^$\\.-,:<>=!#a1 é",
        "(?",
        "(?i",
        "(?x)",
        "[^",
        r"\p{",
        r"\k<",
        r"\u",
        r"\1",
    ]
    for _ in range(150):
        pattern = "".join(rng.choices(parts, k=rng.randrange(1, 7)))
        schema = {"properties": {"a": STRING | {"pattern": pattern}, "b": {"const": 1}}}
        value = loosely(schema)
        assert value.choices[0].listed["b"].choices[0].value == 1, pattern
        grammar_of(value)


def test_any_object(walker):
    for value in (any_object(), loosely({"enum": [1]}), loosely({"not": {}})):
        assert walker.accepts(grammar_of(value), '{"a": [1]}')
        assert not walker.accepts(grammar_of(value), "1")
    assert not walker.accepts(grammar_of(loosely({"properties": {}})), '{"a": 1}')


def damage(part, rng):
    for inner in list(part.values() if isinstance(part, dict) else part):
        if isinstance(inner, dict | list):
            damage(inner, rng)
    if isinstance(part, dict) and rng.random() < 0.25:
        keyword = rng.choice(sorted({*CONSTRAINTS, "$id", "$schema", "nullable"}))
        part[keyword] = copy.deepcopy(rng.choice(JUNK))


@pytest.mark.parametrize("seeds", [range(25), full(range(25, 1000))], ids=["few", "many"])
def test_damaged_schemas_give_objects(walker, seeds):
    finished = 0
    for seed in seeds:
        inner = copy.deepcopy(random_schema(rng := random.Random(seed)))
        damage(schema := {"$defs": inner.pop("$defs"), "properties": {"a": inner}}, rng)
        grammar = grammar_of(loosely(schema))
        if reply := walker.random_reply(grammar, np.random.default_rng(seed), 150):
            finished += isinstance(json.loads(reply), dict)
    assert finished > len(seeds) / 2
