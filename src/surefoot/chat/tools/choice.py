"""The tools of a request, and which of them the reply may or must call."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from surefoot.chat.messages import as_list
from surefoot.errors import GrammarError, InvalidArgumentError, UnsupportedFeatureError
from surefoot.grammar.abandonment import stop_if_abandoned
from surefoot.grammar.budget import Budget
from surefoot.grammar.schemas.document import Document
from surefoot.grammar.schemas.expansion import expand
from surefoot.grammar.schemas.shapes import Value
from surefoot.grammar.schemas.validation import check_json
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.lazy import lazy_property
from surefoot.util.nesting import levels_of

_DEEPEST = 100  # Well within Python's limit on recursion.


@dataclass(frozen=True)
class Tool:
    definition: Mapping[str, Any]  # In OpenAI's shape, for the template.
    budget: Budget = field(default_factory=Budget, compare=False)  # One for a request's tools.

    @property
    def name(self) -> str:
        return str(self.definition["function"]["name"])

    @property
    def description(self) -> str:
        return str(self.definition["function"].get("description") or "")

    @property
    def schema(self) -> dict[str, Any]:
        """Of its arguments."""
        given: dict[str, Any] = self.definition["function"].get("parameters") or {"properties": {}}
        present = {key: value for key, value in given.items() if value is not None}
        return present | {"type": "object"}

    @property
    def arguments(self) -> Value:
        """For a grammar."""
        return self._expanded[1]

    def check_enforceable(self) -> None:
        self._expanded[0].warn_of_unknown_formats()

    def check_call(self, arguments: str) -> None:
        check_json(self._expanded[0], arguments, f"The call to {self.name!r}")

    @lazy_property
    def _expanded(self) -> tuple[Document, Value]:
        try:
            document = Document(self.schema, self.budget)
            return document, expand(document)
        except GrammarError as error:
            raise GrammarError(f"In the parameters of the tool {self.name!r}: {error}") from None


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


def choose_tools(
    tools: object, choice: object, functions: object, function_call: object, *, parallel: bool
) -> ToolChoice:
    """`functions` and `function_call` are the older names of `tools` and `tool_choice`."""
    given = as_list(tools or (), "tools") + as_list(functions or (), "functions")
    budget = Budget()
    shown = tuple(Tool(_checked_definition(tool), budget) for tool in given)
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
    function = choice.get("function", choice) if isinstance(choice, Mapping) else None
    name = function.get("name") if isinstance(function, Mapping) else choice
    if name not in names:
        raise InvalidArgumentError(
            f"tool_choice must be 'auto', 'none', 'required' or one of the tools "
            f"({', '.join(names)}), not {choice!r}"
        )
    return ToolChoice(shown, (shown[names.index(name)],), required=True, parallel=False)


def _checked_definition(tool: object) -> dict[str, Any]:
    stop_if_abandoned()
    if not isinstance(tool, Mapping):
        raise InvalidArgumentError(f"Each tool must be a dict, not {tool!r}")
    if (kind := tool.get("type", "function")) != "function":
        raise UnsupportedFeatureError(f"Tools of type {kind!r} are not supported, only functions")
    function = tool.get("function", {key: tool[key] for key in tool if key != "type"})
    name = function.get("name") if isinstance(function, Mapping) else None
    if not name or not isinstance(name, str):
        raise InvalidArgumentError(f"Each tool needs a 'function' with a 'name': {tool!r}")
    function = {key: value for key, value in function.items() if value is not None}
    schema = function.get("parameters", {})
    is_object = (
        isinstance(schema, Mapping)
        and schema.get("type", "object") in ("object", "dict")
        and isinstance(schema.get("properties") or {}, Mapping)
        and isinstance(required := schema.get("required") or [], list | tuple)
        and all(isinstance(key, str) for key in required)
    )
    if not is_object:
        raise InvalidArgumentError(
            f"The parameters of the tool {name!r} must be the JSON schema of an object: {schema!r}"
        )
    definition = {**tool} if "function" in tool else {}
    try:
        whole = {"type": kind} | definition | {"function": function}
        plain: dict[str, Any] = json.loads(json.dumps(whole))
    except (TypeError, ValueError, RecursionError) as error:
        reraise_interrupt()
        raise InvalidArgumentError(f"The tool {name!r} is not valid JSON: {error}") from None
    depth = sum(any(isinstance(each, dict | list) for each in level) for level in levels_of(plain))
    if depth > _DEEPEST:
        raise InvalidArgumentError(f"The tool {name!r} is nested more than {_DEEPEST} levels deep")
    return plain
