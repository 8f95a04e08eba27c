"""No free string or number comes twice in an array of unique items. Elsewhere it may."""

import json
from dataclasses import replace

import pydantic
import pytest

from surefoot.grammar.grammar import Grammar


class Shelf(pydantic.BaseModel):
    tags: set[str] = set()
    sizes: frozenset[float] = frozenset()
    notes: list[str] = []
    groups: dict[str, list[set[int]]] = {}
    either: set[str] | list[str] = []
    below: "Shelf | None" = None


CASES = [
    ({"tags": ["a", "ab", "", 'a"', "1"]}, True),
    ({"tags": ["a", "b", "a"]}, False),
    ({"tags": ['"é', '"é']}, False),
    ({"sizes": [1, 12, -1, 1.5, 121]}, True),
    ({"sizes": [12, 3, 12]}, False),
    ({"sizes": [1, 1.0, 2]}, False),
    ({"tags": ["a"], "notes": ["a", "a"], "either": ["a", "a"]}, True),
    ({"groups": {"tags": [[1, 2], [1, 2]]}}, True),
    ({"groups": {"x": [[1], [2, 2]]}}, False),
    ({"tags": ["a"], "below": {"tags": ["a"]}}, True),
    ({"below": {"below": {"tags": ["a", "a"]}}}, False),
]


@pytest.mark.parametrize(("value", "is_valid"), CASES, ids=str)
def test_only_sets_ban_repeats(walker, value, is_valid):
    grammar = Grammar.from_json_schema(Shelf.model_json_schema())
    for indent in (None, 1):
        text = json.dumps(value, indent=indent, ensure_ascii=False)
        assert walker.accepts(grammar, text) == is_valid


def test_a_set_after_a_thought(walker):
    answer = Grammar.from_json_schema({"items": {"type": "integer"}, "uniqueItems": True})
    grammar = Grammar.from_lark("start: /[^!]*!/ answer", {"answer": answer})
    grammar = replace(grammar, has_free_keys=True)
    assert walker.accepts(grammar, "Not [1, 1], so![1, 2]")
    assert not walker.accepts(grammar, "Not [1, 1], so![2, 2]")
