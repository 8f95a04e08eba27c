"""Made-up conversations, and what a formatter makes of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from surefoot.chat.messages import Message
from surefoot.chat.templates.families.base import FamilyFormat
from surefoot.chat.templates.formatters import ChatFormatter, TemplateFormatter
from surefoot.chat.templates.named_formats import NamedFormat
from surefoot.errors import ChatTemplateError
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.lazy import lazy_property

# No template has these words of its own.
QUESTION, SAID, PONDERED, RESULT = "probequestion", "probesaid", "probepondered", "proberesult"
NAMES = "probe_first", "probe_second"
KEYS = "probekeya", "probekeyb"
VALUES = "probevaluea", "probevalueb"
IDS = "probeidfirst", "probeidsecond"
ARGUMENTS = {KEYS[0]: VALUES[0]}

# In characters. Comparing texts can take the square of their length, and a template may be hostile.
_LONGEST_TURNS = 6000

ASKING: Message = {"role": "user", "content": QUESTION}


def tool(name: str, **schemas: object) -> Message:
    properties = {key: {"type": "string", "description": "A."} for key in KEYS} | schemas
    parameters = {"type": "object", "properties": properties, "required": [KEYS[0]]}
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = tuple(map(tool, NAMES))


def saying(content: str = SAID, **more: object) -> Message:
    return {"role": "assistant", "content": content, **more}


def calling(*arguments: Mapping[str, Any], content: str = "", **more: object) -> Message:
    """A call for each set of arguments."""
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": each}}
        for id, name, each in zip(IDS, NAMES, arguments, strict=False)
    ]
    return saying(content, tool_calls=calls, **more)


def results(count: int = 1) -> list[Message]:
    return [{"role": "tool", "content": RESULT, "tool_call_id": id} for id in IDS[:count]]


class Prober:
    def __init__(self, formatter: ChatFormatter) -> None:
        self._formatter = formatter
        # Any other is the caller's own code, which is tried out only when tools require it.
        self.is_known = isinstance(formatter, TemplateFormatter | FamilyFormat | NamedFormat)
        self.source = formatter.template if isinstance(formatter, TemplateFormatter) else ""
        # Spells the end of a thought, if the model is known to reason.
        self.clues = formatter.thought_end if isinstance(formatter, FamilyFormat) else self.source

    @property
    def unset_options(self) -> dict[str, None]:
        """A formatter may count on these keywords. A template asks whether they are defined."""
        return {} if self.is_known else dict.fromkeys(("tool_choice", "functions", "function_call"))

    @lazy_property
    def no_tools(self) -> list[Message] | None:
        """A template that is meant for tools may fail on None."""
        if isinstance(self._formatter, TemplateFormatter) and "tools" in self.source:
            try:
                self._formatter(messages=[ASKING])
            except ChatTemplateError:
                reraise_interrupt()
                return []
        return None

    def prompt(
        self, messages: Sequence[Message], tools: Sequence[Message] | None = None, **variables: Any
    ) -> str:
        """Nothing, if it fails."""
        try:
            copies, listed = [dict(m) for m in messages], list(tools) if tools else self.no_tools
            variables |= self.unset_options
            return str(self._formatter(messages=copies, tools=listed, **variables).prompt)
        except Exception:  # A formatter may fail in any way on what it was not written for.
            reraise_interrupt()
            return ""

    def after_question(
        self, messages: Sequence[Message], tools: Sequence[Message] | None = TOOLS, **variables: Any
    ) -> str:
        _, question, rest = self.prompt([ASKING, *messages], tools, **variables).partition(QUESTION)
        return rest if question and len(rest) <= _LONGEST_TURNS else ""
