"""Arguments that are written as JSON."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from surefoot.chat.parsing.notations.base import ArgumentNotation
from surefoot.chat.parsing.phrases import Phrase
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.tools.choice import Tool
from surefoot.util.interrupts import reraise_interrupt

if TYPE_CHECKING:
    from surefoot.chat.parsing.lark import Lark


@dataclass(frozen=True)
class Json(ArgumentNotation):
    @property
    def starts(self) -> Phrase:
        return ("{",)

    def read(self, reader: Reader, reply: Reply, tool: Tool) -> Reading[None]:
        yield from read_arguments(reader, reply)

    def rules(self, lark: "Lark", tools: tuple[Tool, ...]) -> list[str]:
        return [lark.json_writer.write(tool.arguments) for tool in tools]


def read_arguments(reader: Reader, reply: Reply) -> Reading[None]:
    if reply.is_enforced:
        yield from reader.json_text(reply.arguments)
    else:
        reply.arguments(valid_arguments((yield from reader.json_text())))


def loaded(text: str, *, strict: bool = False) -> Any:
    """Unless `strict`, strings may hold line breaks, as models often write them."""
    try:
        return json.loads(text, strict=strict, parse_constant=_refuse)
    except ValueError:
        reraise_interrupt()
        raise MalformedError from None


def dumped(value: object) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        reraise_interrupt()
        raise MalformedError from None
    return text.encode(errors="backslashreplace").decode()  # Half a surrogate pair is not text.


def escaped(text: str) -> str:
    """As part of a JSON string."""
    return dumped(text)[1:-1]


def valid_arguments(text: str) -> str:
    """As the model wrote them if it can be."""
    if isinstance(value := loaded(text), str):  # Encoded twice, as in OpenAI's API.
        return valid_arguments(value)
    if not isinstance(value, dict):
        raise MalformedError
    try:
        loaded(text, strict=True)
    except MalformedError:
        return dumped(value)
    return text


def _refuse(constant: str) -> None:
    raise ValueError(constant)
