"""A large schema or grammar costs work in proportion, or is refused."""

import itertools
import json

import pytest
from grammar_walks import Walker

from reliability.child_process import in_child
from reliability.counted_work import assert_linear
from support.json_schemas import INTEGER, STRING
from support.sizes import full
from surefoot.errors import GrammarError
from surefoot.grammar import matching as constraints
from surefoot.grammar.abandonment import Abandoned, abandoned_when
from surefoot.grammar.grammar import Grammar

_serial = itertools.count()


def wide(count, required_every):
    """Each is new to the caches."""
    keys = [f"p{index}" for index in range(count)]
    schema = {"title": str(next(_serial)), "properties": dict.fromkeys(keys, STRING)}
    return schema | {"required": keys[::required_every] if required_every else []}


def tagged(count):
    branches = ({"properties": {"k": {"const": n}}, "required": ["k"]} for n in range(count))
    return {"title": str(next(_serial)), "type": "object", "oneOf": list(branches)}


@pytest.mark.parametrize(
    "make",
    [lambda n: wide(n, 0), lambda n: wide(n, 1), lambda n: wide(n, 2), tagged],
    ids=["optional", "required", "mixed", "tagged"],
)
def test_translation_is_linear(make):
    assert_linear(lambda count: Grammar.from_json_schema(make(count)), 40)


def test_thousands_of_optional_properties(walker):
    schema = wide(3000, 0)
    schema["properties"]["p7"] = INTEGER
    grammar = Grammar.from_json_schema(schema)
    assert walker.accepts(grammar, '{"p7": 1, "p70": "a", "p2999": "b"}')
    for text in ('{"p7": "a"}', '{"p3000": "a"}', '{"p1": "a", "p1": "b"}'):
        assert not walker.accepts(grammar, text)


def either_key(index):
    return {"anyOf": [{"required": [f"a{index}"]}, {"required": [f"b{index}"]}]}


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: {"const": "a" * 3_000_000}, "characters, and the limit is 2,097,152"),
        (lambda: {"pattern": "((a{999}){999}){999}"}, "400,000 steps"),
        (lambda: {"anyOf": [{"const": [n]} for n in range(2001)]}, "2,001 choices"),
        full(lambda: {"allOf": list(map(either_key, range(40)))}, "400,000 steps"),
        full(lambda: wide(5000, 0) | {"maxProperties": 2}, "5,000 choices"),
        full(lambda: wide(1900, 0) | {"maxProperties": 900}, "400,000 steps"),
        full(lambda: wide(20_000, 1), "symbols, and the limit is 45,000"),
    ],
)
def test_past_a_limit_a_schema_is_refused(make, fault):
    with pytest.raises(GrammarError, match=f"too large.*{fault}"):
        Grammar.from_json_schema(make())


def test_rules_that_double_are_refused():
    rules = "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(40))
    with pytest.raises(GrammarError, match="too large"):
        Grammar.from_gbnf(f'root ::= r0\n{rules}r40 ::= "a" "b"?')


def test_a_schema_that_is_its_own_alternative_is_refused():
    with pytest.raises(GrammarError, match="its own alternatives"):
        Grammar.from_json_schema({"anyOf": [{"$ref": "#"}, STRING]})


def test_a_mask_that_takes_too_long_ends_the_reply(walker, monkeypatch):
    monkeypatch.setattr(constraints.time, "thread_time", itertools.count(step=3).__next__)
    with pytest.raises(GrammarError, match="seconds for one token"):
        walker.allowed(walker.matcher(Grammar.from_gbnf("root ::= root root | [a-z]")))


def test_the_choices_of_a_request_compile_once_and_go_their_own_ways(walker, monkeypatch):
    compiled, run = [], constraints.run_compiler
    monkeypatch.setattr(constraints, "run_compiler", lambda *a: compiled.append(a) or run(*a))
    schema = {"enum": ["once", "only"]}
    first, second = (walker.matcher(Grammar.from_json_schema(schema), b'"on') for _ in range(2))
    first.accept(ord("c"))
    assert (len(compiled), walker.allowed(first)) == (1, {ord("e")})
    assert walker.allowed(second) >= set(b"cl")


def test_preparation_ends_when_it_is_abandoned():
    looks = itertools.count()
    with pytest.raises(Abandoned), abandoned_when(lambda: next(looks) == 50):
        Grammar.from_json_schema(wide(1000, 1))


def peak_of_a_reply(path, count, required_every):
    walker = Walker(path)
    grammar = Grammar.from_json_schema(wide(count, required_every))
    start = json.dumps({f"p{index}": "a" for index in range(20)})[:-1].encode()
    matchers = [walker.matcher(grammar, start) for _ in range(32)]
    assert all(ord(",") in walker.allowed(matcher) for matcher in matchers)
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024


@pytest.mark.full
@pytest.mark.skipif("sys.platform != 'linux'")
@pytest.mark.parametrize(("count", "required_every"), [(10_000, 1), (10_000, 0), (5000, 2)])
def test_memory_at_the_limits(tiny_path, count, required_every):
    assert in_child(peak_of_a_reply, tiny_path, count, required_every) < 220e6
