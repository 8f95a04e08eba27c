"""The tools of a request, and which of them the reply may or must call."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from surefoot.chat.messages import CUSTOM_INPUT, as_list
from surefoot.errors import GrammarError, InvalidArgumentError, UnsupportedFeatureError
from surefoot.grammar.abandonment import stop_if_abandoned
from surefoot.grammar.budget import Budget
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.lazy import lazy_property
from surefoot.util.nesting import levels_of
from surefoot.util.unicode import mended

if TYPE_CHECKING:
    from surefoot.grammar.schemas.shapes import Value

_DEEPEST = 100  # Well within Python's limit on recursion.


class InputFormat(NamedTuple):
    """A custom tool's. With no syntax, its input is any text."""

    syntax: str = ""
    definition: str = ""


@dataclass(frozen=True)
class Tool:
    text: str  # The JSON of its definition.
    input: InputFormat | None = None  # A custom tool is shown to the model as a function of this.
    is_loose: bool = False  # Its grammar allows any arguments.
    budget: Budget = field(default_factory=Budget, compare=False)  # One for a request's tools.

    @lazy_property
    def definition(self) -> dict[str, Any]:
        """In OpenAI's shape, for the template."""
        definition: dict[str, Any] = json.loads(self.text)
        return definition

    @property
    def name(self) -> str:
        return str(self.definition["function"]["name"])

    @property
    def description(self) -> str:
        return str(self.definition["function"].get("description") or "")

    @property
    def is_custom(self) -> bool:
        return self.input is not None

    @property
    def schema(self) -> dict[str, Any]:
        """Of its arguments."""
        given: dict[str, Any] = self.definition["function"].get("parameters") or {"properties": {}}
        present = {key: value for key, value in given.items() if value is not None}
        return present | {"type": "object"}

    @lazy_property
    def arguments(self) -> "Value":
        """For a grammar."""
        from surefoot.chat.tools.shapes import argument_shapes

        return argument_shapes(self.schema, self.input, self.budget, is_loose=self.is_loose)


@dataclass(frozen=True)
class ToolChoice:
    shown: tuple[Tool, ...] = ()  # In the prompt.
    callable: tuple[Tool, ...] = ()
    required: bool = False
    parallel: bool = True

    @lazy_property
    def by_name(self) -> dict[str, Tool]:
        """Those that are callable."""
        return {tool.name: tool for tool in self.callable}

    @lazy_property
    def longest_first(self) -> list[str]:
        """Their names."""
        return sorted(self.by_name, key=len, reverse=True)

    def loose(self, count: int) -> "ToolChoice":
        """With so many of the largest tools held to no schema."""
        largest = set(sorted(self.callable, key=lambda tool: -len(tool.text))[:count])
        tools = (replace(t, is_loose=True) if t in largest else t for t in self.callable)
        return replace(self, callable=tuple(tools))


def choose_tools(
    tools: object, choice: object, functions: object, function_call: object, *, parallel: bool
) -> ToolChoice:
    """`functions` and `function_call` are the older names of `tools` and `tool_choice`."""
    given = as_list(tools or (), "tools") + as_list(functions or (), "functions")
    budget = Budget()
    shown = tuple(_checked_tool(tool, budget) for tool in given)
    names = [tool.name for tool in shown]
    if twice := next((name for name, count in Counter(names).items() if count > 1), None):
        raise InvalidArgumentError(f"Two tools are named {twice!r}")

    choice = function_call if choice is None else choice
    if choice == "none":
        return ToolChoice()
    if choice in (None, False, "auto"):
        return ToolChoice(shown, shown, parallel=parallel)
    if not shown:
        raise InvalidArgumentError(f"tool_choice is {choice!r}, but there are no tools")
    if choice in (True, "required", "any") and choice not in names:
        return ToolChoice(shown, shown, required=True, parallel=parallel)
    by_name = dict(zip(names, shown, strict=True))
    if not (isinstance(choice, Mapping) and choice.get("type") == "allowed_tools"):
        return ToolChoice(shown, (_named(choice, by_name),), required=True, parallel=False)

    allowed = choice.get("allowed_tools", choice)
    mode = allowed.get("mode", "auto") if isinstance(allowed, Mapping) else None
    if mode not in ("auto", "required"):
        raise InvalidArgumentError(f"allowed_tools needs a mode, 'auto' or 'required': {choice!r}")
    chosen = dict.fromkeys(_named(t, by_name) for t in as_list(allowed.get("tools"), "its tools"))
    if mode == "required" and not chosen:
        raise InvalidArgumentError("allowed_tools requires a call, but allows no tool")
    return ToolChoice(shown, tuple(chosen), required=mode == "required", parallel=parallel)


def _named(choice: object, tools: Mapping[str, Tool]) -> Tool:
    name = choice
    if isinstance(choice, Mapping):
        described = choice.get("function", choice.get("custom", choice))
        name = described.get("name") if isinstance(described, Mapping) else None
    if not isinstance(name, str) or name not in tools:
        raise InvalidArgumentError(
            f"tool_choice must be 'auto', 'none', 'required' or one of the tools "
            f"({', '.join(tools)}), not {choice!r}"
        )
    return tools[name]


def _checked_tool(tool: object, budget: Budget) -> Tool:
    stop_if_abandoned()
    if not isinstance(tool, Mapping):
        raise InvalidArgumentError(f"Each tool must be a dict, not {tool!r}")
    if (kind := tool.get("type", "function")) not in ("function", "custom"):
        raise UnsupportedFeatureError(
            f"Tools of type {kind!r} are not supported, only functions and custom tools"
        )
    function = tool.get(kind, {key: tool[key] for key in tool if key != "type"})
    name = function.get("name") if isinstance(function, Mapping) else None
    if not name or not isinstance(name, str):
        raise InvalidArgumentError(f"Each tool needs a {kind!r} with a 'name': {tool!r}")
    function = {key: value for key, value in function.items() if value is not None}
    if function.get("parameters") is True:  # The schema that allows anything.
        function["parameters"] = {"type": "object"}
    text = None
    if kind == "custom":
        text = _custom_input(name, function.get("format"))
        function = _as_function(function, text)
    if not isinstance(schema := function.get("parameters", {}), Mapping):
        raise InvalidArgumentError(
            f"The parameters of the tool {name!r} must be the JSON schema of an object: {schema!r}"
        )
    whole = {"type": "function"} | ({**tool} if "function" in tool else {}) | {"function": function}
    try:
        checked = Tool(mended(json.dumps(whole, ensure_ascii=False)), text, budget=budget)
        levels = levels_of(checked.definition)
    except (TypeError, ValueError, RecursionError) as error:
        reraise_interrupt()
        raise InvalidArgumentError(f"The tool {name!r} is not valid JSON: {error}") from None
    if sum(any(isinstance(each, dict | list) for each in level) for level in levels) > _DEEPEST:
        raise InvalidArgumentError(f"The tool {name!r} is nested more than {_DEEPEST} levels deep")
    return checked


def _custom_input(name: str, format: object) -> InputFormat:
    from surefoot.grammar.inputs import input_grammar

    if format is None or (isinstance(format, Mapping) and format.get("type") == "text"):
        return InputFormat()
    grammar = format.get("grammar", format) if isinstance(format, Mapping) else None
    parts = (
        [grammar.get("syntax"), grammar.get("definition")] if isinstance(grammar, Mapping) else []
    )
    if not parts or not all(isinstance(part, str) for part in parts):
        raise InvalidArgumentError(
            f"The format of the tool {name!r} must be of type 'text', or a 'grammar' with a "
            f"'syntax' and a 'definition': {format!r}"
        )
    syntax, definition = map(str, parts)
    try:
        input_grammar(syntax, definition, in_json_string=False)
    except GrammarError as error:
        raise GrammarError(f"In the format of the tool {name!r}: {error}") from None
    return InputFormat(syntax, definition)


def _as_function(custom: Mapping[str, Any], text: InputFormat) -> dict[str, Any]:
    description = "The tool's whole input, as plain text."
    if text.syntax:
        description += f" It must match this {text.syntax} grammar:\n{text.definition}"
    properties = {CUSTOM_INPUT: {"type": "string", "description": description}}
    return {
        "name": custom["name"],
        "description": custom.get("description", ""),
        "parameters": {"type": "object", "properties": properties, "required": [CUSTOM_INPUT]},
    }
