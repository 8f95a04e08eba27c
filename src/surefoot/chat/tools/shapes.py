"""What a tool's arguments may be, as the shapes that grammars are written from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.chat.messages import CUSTOM_INPUT
from surefoot.grammar.budget import Budget
from surefoot.grammar.schemas.lenient import any_object, loosely
from surefoot.grammar.schemas.shapes import Constant, Object, Text, Value, exact_object


@dataclass(frozen=True)
class GrammarText(Text):
    """A custom tool's input."""

    syntax: str = ""
    definition: str = ""


def argument_shapes(
    schema: Mapping[str, Any], input: tuple[str, str] | None, budget: Budget, *, is_loose: bool
) -> Value:
    """`input` is the syntax and the definition of a custom tool's grammar."""
    if input is None:
        return any_object() if is_loose else loosely(schema, budget)
    syntax, definition = input
    text = GrammarText(syntax=syntax, definition=definition) if syntax and not is_loose else Text()
    return Value("", [exact_object({CUSTOM_INPUT: Value(CUSTOM_INPUT, [text])})])


def object_shapes(arguments: Value) -> list[Object]:
    """A constant becomes an object of constants."""
    return [
        exact_object({key: Value(key, [Constant(each)]) for key, each in shape.value.items()})
        if isinstance(shape, Constant)
        else shape
        for shape in arguments.choices
        if isinstance(shape, Constant | Object)
    ]
