"""Finds out what a formatter can express by trying it, and fits conversations to that."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from surefoot.chat.messages import Message, with_one_system_message, without_system_role
from surefoot.chat.parsing.syntaxes import find_syntax
from surefoot.chat.parsing.syntaxes.base import Syntax
from surefoot.chat.parsing.syntaxes.generic import Generic, with_tools
from surefoot.chat.templates import omissions
from surefoot.chat.templates.families.base import FamilyFormat
from surefoot.chat.templates.formatters import ChatFormatter, TemplateFormatter
from surefoot.chat.templates.named_formats import NamedFormat
from surefoot.chat.tools.choice import ToolChoice
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.lazy import lazy_property

_QUESTION = {"role": "user", "content": "probe_question"}
_SYSTEM = {"role": "system", "content": "probe_system"}
_PARAMETERS = {"type": "object", "properties": {"a": {"type": "string", "description": "A."}}}
_TOOL = {
    "type": "function",
    "function": {
        "name": "probe_listed",
        "description": "A tool.",
        "parameters": _PARAMETERS | {"required": ["a"]},
    },
}
_FUNCTION = {"name": "probe_called", "arguments": {"a": "b"}}
_CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": "a1b2c3d4e", "type": "function", "function": _FUNCTION}],
}
_RESULT = {"role": "tool", "content": "probe_result", "tool_call_id": "a1b2c3d4e"}


class Fitted(NamedTuple):
    messages: list[Message]
    tools: list[Message] | None
    syntax: Syntax


class Dialect:
    def __init__(self, formatter: ChatFormatter) -> None:
        self.formatter = formatter
        # Any other is the caller's own code, which is tried out only when tools require it.
        self.is_known = isinstance(formatter, TemplateFormatter | FamilyFormat | NamedFormat)
        self.source = formatter.template if isinstance(formatter, TemplateFormatter) else ""
        # Spells the end of a thought, if the model is known to reason.
        self.clues = formatter.thought_end if isinstance(formatter, FamilyFormat) else self.source
        self._omissions = functools.lru_cache(maxsize=64)(self._find_omissions)

    def fit(self, messages: list[Message], tools: ToolChoice) -> Fitted:
        if not re.search("['\"]developer['\"]", self.source):
            messages = _without_developer_role(messages)
        has_calls = any("tool_calls" in message for message in messages)
        has_results = any(message["role"] == "tool" for message in messages)
        if not (self.is_known or tools.shown or has_calls or has_results):
            return Fitted(messages, None, Generic())

        syntax = self._native_syntax
        if syntax and (not tools.shown or self._shows_tools):
            messages = syntax.fit_messages(messages)
        else:
            syntax = Generic()
            loses_calls = has_calls and "probe_called" not in self._tool_turns
            loses_results = has_results and "probe_result" not in self._tool_turns
            if tools.shown or loses_calls or loses_results:
                messages = syntax.fit_messages(messages)
            if tools.shown and not (self._shows_tools and tools.required):
                messages = with_tools(messages, tools, lists_them=not self._shows_tools)
        if any(message["role"] == "system" for message in messages) and self._lacks_system_role:
            messages = without_system_role(messages)
        shown = tools.shown if tools.shown and self._shows_tools else ()
        if self.source:
            messages = self._with_nothing_lost(messages, has_tools=bool(shown))
        return Fitted(messages, [syntax.fit_tool(tool) for tool in shown] or None, syntax)

    def _with_nothing_lost(self, messages: list[Message], *, has_tools: bool) -> list[Message]:
        """Templates pass over what they do not expect, such as a second system message."""
        lost = self._lost(messages, has_tools)
        for move in (with_one_system_message, without_system_role):
            if lost & {"system", "developer"}:
                messages = move(_without_developer_role(messages))
                lost = self._lost(messages, has_tools)
        if lost:
            raise omissions.refusal(lost)
        return messages

    def _lost(self, messages: list[Message], has_tools: bool) -> frozenset[str]:
        first, *rest = omissions.stretches_of(omissions.shape_of(messages))
        return self._omissions(first, has_tools).union(*(self._omissions(s, False) for s in rest))

    def _find_omissions(self, shape: omissions.Shape, has_tools: bool) -> frozenset[str]:
        if not self._shows_question:
            return frozenset()
        prompt = self._try(omissions.conversation_of(shape), [_TOOL] if has_tools else None)
        # Where it fails, the real conversation will get the template's own reason.
        lacks_tools = prompt and has_tools and "probe_listed" not in prompt
        lost = omissions.missing_from(prompt, shape) if prompt else frozenset()
        return lost | {omissions.TOOLS} if lacks_tools else lost

    @lazy_property
    def _native_syntax(self) -> Syntax | None:
        return find_syntax(self._tool_turns, "probe_called")

    @lazy_property
    def _tool_turns(self) -> str:
        return self._try([_QUESTION, _CALL, _RESULT], [_TOOL])

    @lazy_property
    def _shows_tools(self) -> bool:
        return "probe_listed" in self._try([_QUESTION], [_TOOL])

    @lazy_property
    def _lacks_system_role(self) -> bool:
        return self._shows_question and "probe_system" not in self._try([_SYSTEM, _QUESTION])

    @lazy_property
    def _shows_question(self) -> bool:
        return "probe_question" in self._try([_QUESTION])

    def _try(self, messages: Sequence[Message], tools: Sequence[Message] | None = None) -> str:
        try:
            copies = [dict(message) for message in messages]
            return str(self.formatter(messages=copies, tools=tools, **self.unset_options).prompt)
        except Exception:  # A formatter may fail in any way on what it was not written for.
            reraise_interrupt()
            return ""

    @property
    def unset_options(self) -> dict[str, None]:
        """A formatter may count on these keywords. A template asks whether they are defined."""
        return {} if self.is_known else dict.fromkeys(("tool_choice", "functions", "function_call"))


def _without_developer_role(messages: list[Message]) -> list[Message]:
    return [{**m, "role": "system"} if m["role"] == "developer" else m for m in messages]


def dialect_of(formatter: ChatFormatter) -> Dialect:
    dialect = Dialect(formatter)
    return _remembered(formatter) if dialect.is_known else dialect


_remembered = functools.lru_cache(maxsize=16)(Dialect)
