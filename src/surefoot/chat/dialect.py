"""What a formatter can express, and conversations fitted to that."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from surefoot.chat.derivation import probes
from surefoot.chat.derivation.blocks import Blocks
from surefoot.chat.derivation.habits import Habits
from surefoot.chat.messages import Message
from surefoot.chat.parsing.syntaxes import harmony
from surefoot.chat.parsing.syntaxes.base import Syntax
from surefoot.chat.parsing.syntaxes.described import Described
from surefoot.chat.pictures.parts import PictureParts
from surefoot.chat.repairs import REPAIRS, Repair, without_system_role
from surefoot.chat.templates import omissions
from surefoot.chat.templates.families.base import FamilyFormat
from surefoot.chat.templates.formatters import ChatFormatter
from surefoot.chat.tools.choice import ToolChoice
from surefoot.chat.tools.teaching import with_calls_as_text, with_tools
from surefoot.util.lazy import lazy_property
from surefoot.vision.families.base import Spelling


class Fitted(NamedTuple):
    messages: list[Message]
    tools: list[Message] | None
    syntax: Syntax
    spelling: Spelling | None = None  # Of its pictures, if it has any.


class Dialect:
    def __init__(self, formatter: ChatFormatter) -> None:
        self.formatter = formatter
        self.prober = probes.Prober(formatter)
        self._follows_a_template = bool(self.prober.source) or isinstance(formatter, FamilyFormat)
        self.habits = Habits(self.prober)
        self.picture_parts = PictureParts(self.prober, self.habits)
        self._blocks = Blocks(self.prober, self.habits)
        self._repairs = functools.lru_cache(maxsize=64)(self._find_repairs)

    def fit(self, messages: list[Message], tools: ToolChoice) -> Fitted:
        prober, habits = self.prober, self.habits
        has_calls = any("tool_calls" in each or each["role"] == "tool" for each in messages)
        if any(each["role"] == "developer" for each in messages) and not self._knows_developer:
            messages = _without_developer_role(messages)
        if not (prober.is_known or tools.shown or has_calls):
            return Fitted(messages, None, Described())

        native = self._native_syntax if tools.shown else None
        is_listed = bool(tools.shown) and habits.shows_tools
        if tools.shown and not (is_listed and (native or tools.required)):
            messages = with_tools(messages, tools, lists_them=not is_listed, is_generic=not native)
        if (tools.shown and not native) or (has_calls and not self._shows_calls):
            messages = with_calls_as_text(messages)
        messages = self._repaired(messages, has_tools=is_listed)
        shown = [habits.described(tool.definition) for tool in tools.shown if is_listed]
        return Fitted(
            habits.applied(messages), shown or prober.no_tools, native or self._plain_syntax
        )

    def _repaired(self, messages: list[Message], *, has_tools: bool) -> list[Message]:
        """Templates refuse what they do not expect, or pass over it."""
        if not self._follows_a_template:
            has_system = any(message["role"] == "system" for message in messages)
            return without_system_role(messages) if has_system and self._lacks_system else messages
        first, *rest = omissions.stretches_of(omissions.shape_of(messages))
        needed = self._repairs(first, has_tools).union(*(self._repairs(s, False) for s in rest))
        return _repaired(messages, needed)

    def _find_repairs(self, shape: omissions.Shape, has_tools: bool) -> frozenset[Repair]:
        """As few as will do, tried on a made-up conversation of that shape."""
        if not self._shows_question:
            return frozenset()
        conversation = omissions.conversation_of(shape)

        def faults(repairs: Iterable[Repair]) -> frozenset[str] | None:
            """None if the template refuses it."""
            messages = self.habits.applied(_repaired(conversation, frozenset(repairs)))
            prompt = self.prober.prompt(messages, probes.TOOLS if has_tools else None)
            lost = omissions.missing_from(prompt, shape)
            if has_tools and probes.NAMES[0] not in prompt:
                lost |= {omissions.TOOLS}
            return lost if prompt else None

        for count in range(len(REPAIRS) + 1):
            if (lost := faults(needed := frozenset(REPAIRS[:count]))) == frozenset():
                for repair in reversed(REPAIRS[: max(count - 1, 0)]):
                    if faults(needed - {repair}) == frozenset():
                        needed -= {repair}
                return needed
        if lost:
            raise omissions.refusal(lost)
        return frozenset()  # The real conversation will get the template's own reason.

    @lazy_property
    def _native_syntax(self) -> Syntax | None:
        from surefoot.chat.derivation.syntax import with_calls

        if isinstance(self._plain_syntax, harmony.Harmony):
            return self._plain_syntax
        return with_calls(self._blocks, self.habits) if self._shows_calls else None

    @lazy_property
    def _plain_syntax(self) -> Syntax:
        if not self._follows_a_template:
            return Described()
        if harmony.CHANNEL in self._blocks.content_opener:
            return harmony.Harmony()
        return self._blocks.syntax

    @lazy_property
    def _shows_calls(self) -> bool:
        return self.habits.call_style is not None and self.habits.shows_results

    @lazy_property
    def _knows_developer(self) -> bool:
        return bool(re.search("['\"]developer['\"]", self.prober.source)) and self._shows(
            "developer"
        )

    @lazy_property
    def _lacks_system(self) -> bool:
        return self._shows_question and not self._shows("system")

    @lazy_property
    def _shows_question(self) -> bool:
        return probes.QUESTION in self.prober.prompt([probes.ASKING])

    def _shows(self, role: str) -> bool:
        return probes.SAID in self.prober.prompt(
            [{"role": role, "content": probes.SAID}, probes.ASKING]
        )


def _repaired(messages: list[Message], needed: frozenset[Repair]) -> list[Message]:
    messages = _without_developer_role(messages) if needed else messages
    for repair in filter(needed.__contains__, REPAIRS):
        messages = repair(messages)
    return messages


def _without_developer_role(messages: list[Message]) -> list[Message]:
    return [{**m, "role": "system"} if m["role"] == "developer" else m for m in messages]


def dialect_of(formatter: ChatFormatter) -> Dialect:
    dialect = Dialect(formatter)
    return _remembered(formatter) if dialect.prober.is_known else dialect


_remembered = functools.lru_cache(maxsize=16)(Dialect)
