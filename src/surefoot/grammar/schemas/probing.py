"""Asks llguidance whether any string meets some conditions. If none does, a reply that came to
one could not go on."""

import functools
from collections.abc import Callable
from dataclasses import replace

from surefoot.grammar.compiling import matches_any_text
from surefoot.grammar.rules import LarkRules
from surefoot.grammar.schemas.document import Document
from surefoot.grammar.schemas.lark import json_key, json_text
from surefoot.grammar.schemas.shapes import Object, Text, Value

_STEPS = 150  # About a millisecond.


def possible_text(document: Document, shape: Text) -> Text | None:
    """Less any conditions that are too much for the lexer."""
    has_length = shape.least > 0 or shape.most is not None
    count = has_length + len(shape.formats) + len(shape.patterns) + bool(shape.excluded)
    if count < 2 and not shape.unmatched and all(each.is_simple for each in shape.patterns):
        return shape
    is_possible = _probe(document, lambda rules: json_text(rules, shape))
    if is_possible is None:
        return Text(shape.least, shape.most)
    return shape if is_possible else None


def with_possible_keys(document: Document, shape: Object, anything: Callable[[], Value]) -> Object:
    if not shape.by_pattern and not shape.names:
        return shape
    kinds = [*shape.by_pattern, *[None] * shape.is_open]
    found = {
        k: _probe(document, functools.partial(json_key, shape=shape, pattern=k)) for k in kinds
    }
    if None in found.values():
        return replace(shape, by_pattern={}, names=(), others=anything(), is_open=True)
    by_pattern = {key: each if found[key] else Value("") for key, each in shape.by_pattern.items()}
    return replace(shape, by_pattern=by_pattern, is_open=bool(found.get(None)))


def _probe(document: Document, write: Callable[[LarkRules], str]) -> bool | None:
    document.budget.spend(_STEPS)
    rules = LarkRules()
    rules.budget = document.budget
    if (found := matches_any_text(rules.text(write(rules)))) is None:
        document.leave_to_check("so complex a 'pattern'")
    return found
