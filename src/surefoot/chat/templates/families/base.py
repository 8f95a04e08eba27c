"""What the families' formats share."""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from surefoot.chat.messages import Message
from surefoot.chat.templates.formatters import ChatFormatterResponse, refuse_template_features
from surefoot.errors import ChatTemplateError


@dataclass(frozen=True)
class Chat:
    messages: Sequence[Message]
    tools: Sequence[Message]
    variables: Mapping[str, Any]

    @property
    def system(self) -> str | None:
        """What the system message that opens the conversation says."""
        first = self.messages[0]
        return str(first["content"]) if first["role"] == "system" else None

    @property
    def turns(self) -> Sequence[Message]:
        """All that follows it."""
        return self.messages if self.system is None else self.messages[1:]

    def thinks(self, *, default: bool) -> bool:
        return bool(self.variables.get("enable_thinking", default))


@dataclass(frozen=True)
class FamilyFormat(ABC):
    """Its prompts are those of a family's published template."""

    bos: str
    eos: str

    header: ClassVar[str] = ""  # Opens a turn. `{}` stands for the role.
    turn_end: ClassVar[str] = ""
    gap: ClassVar[str] = ""  # Between turns.
    thought_end: ClassVar[str] = ""  # Where the family reasons.
    roles: ClassVar[tuple[str, ...]] = ("system", "user", "assistant", "tool")

    def __call__(
        self,
        *,
        messages: Sequence[Message],
        tools: Sequence[Message] | None = None,
        **variables: Any,
    ) -> ChatFormatterResponse:
        refuse_template_features(variables)
        if odd := [message["role"] for message in messages if message["role"] not in self.roles]:
            raise ChatTemplateError(f"This chat format has no place for the role {odd[0]!r}")
        chat = Chat(messages, tools or (), variables)
        prompt = "".join(self.history(chat))
        if variables.get("add_generation_prompt", True):
            prompt += self.reply_start(chat)
        return ChatFormatterResponse(prompt, list(filter(None, (self.eos, self.turn_end))))

    @abstractmethod
    def history(self, chat: Chat) -> Iterator[str]: ...

    def turn(self, role: str, text: str) -> str:
        return self.header.format(role) + text + self.turn_end + self.gap

    def reply_start(self, chat: Chat) -> str:
        return self.header.format("assistant")


def as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)


def functions_called(message: Message) -> list[Message]:
    return [call["function"] for call in message.get("tool_calls", ())]


def last_question(messages: Sequence[Message]) -> int:
    """Its index, or -1."""
    return max((at for at, each in enumerate(messages) if each["role"] == "user"), default=-1)


def with_results_grouped(messages: Sequence[Message]) -> Iterator[tuple[int, list[Message]]]:
    """Each message alone, but neighbouring tool results together; with the index of the first."""
    runs = itertools.groupby(enumerate(messages), lambda pair: pair[1]["role"] == "tool")
    for are_results, run in runs:
        numbered = list(run)
        if are_results:
            yield numbered[0][0], [message for _, message in numbered]
        else:
            yield from ((at, [message]) for at, message in numbered)


def part_of(schema: object, key: str) -> Any:
    """A schema may also be `true`, or anything that a caller mistook for one."""
    return schema.get(key) if isinstance(schema, Mapping) else None


def required_names(schema: object) -> list[str]:
    names = part_of(schema, "required")
    return [str(name) for name in names] if isinstance(names, list) else []
