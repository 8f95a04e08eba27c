"""The shapes of a tool's arguments, whatever its schema says."""

from collections.abc import Mapping
from typing import Any

from surefoot.errors import GrammarError
from surefoot.grammar.budget import Budget
from surefoot.grammar.rules import LarkRules
from surefoot.grammar.schemas.document import Document
from surefoot.grammar.schemas.expansion import expand
from surefoot.grammar.schemas.lark import JsonInLark, Spacing
from surefoot.grammar.schemas.shapes import Value, kind_of


def loosely(schema: Mapping[str, Any], budget: Budget | None = None) -> Value:
    """Every choice is an object, and there is at least one."""
    try:
        value = expand(Document({**schema, "type": "object"}, budget))
        JsonInLark(LarkRules(), Spacing()).write(value)
    except GrammarError:
        return any_object()
    objects = [shape for shape in value.choices if kind_of(shape) == "object"]
    return Value(value.label, objects) if objects else any_object()


def any_object() -> Value:
    return expand(Document({"type": "object"}))
