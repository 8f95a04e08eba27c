"""A call as one JSON object: `{"name": "weather", "arguments": {"city": "Oslo"}}`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from surefoot.chat.parsing.notations.json_text import (
    dumped,
    loaded,
    read_arguments,
    valid_arguments,
)
from surefoot.chat.parsing.phrases import Phrase
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.tools.choice import Tool
from surefoot.grammar.rules import either, quoted

if TYPE_CHECKING:
    from surefoot.chat.parsing.lark import Lark

_NAME_KEYS = ("name", "tool", "tool_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_OTHER_KEYS = ("id", "type")
_OTHER_VALUE = r'/"[0-9A-Za-z_.:-]{1,64}"|0|[1-9][0-9]{0,5}/'


@dataclass(frozen=True)
class Envelope:
    name_key: str = "name"
    arguments_key: str = "arguments"
    keys_before: Phrase = ()  # Of ids and the like, which are not reported.
    keys_after: Phrase = ()

    def read(self, reader: Reader, reply: Reply, *, is_marked: bool) -> Reading[None]:
        """With no marker before it, it could also be an answer, so it must have both members."""
        names = tuple(map(dumped, (self.name_key, *_NAME_KEYS)))
        arguments = tuple(map(dumped, (self.arguments_key, *_ARGUMENT_KEYS)))
        others = tuple(map(dumped, (*self.keys_before, *self.keys_after, *_OTHER_KEYS)))
        yield from reader.expect("{")
        name = early_arguments = None
        has_arguments = False
        while True:
            key = yield from reader.expect(*names, *arguments, *others)
            yield from reader.expect(":")
            if key in names and name is None:
                name = loaded((yield from reader.json_text()))
                if not isinstance(name, str) or name not in reply.tools.by_name:
                    raise MalformedError
            elif key in others:
                yield from _skip_value(reader)
            elif key in names or has_arguments:
                raise MalformedError
            elif name is None:
                early_arguments = valid_arguments((yield from reader.json_text()))
                has_arguments = True
            else:
                reply.enforce()
                reply.start_call(name)
                yield from read_arguments(reader, reply)
                has_arguments = True
            if (yield from reader.expect(",", "}")) == "}":
                break
        if not (has_arguments or is_marked):
            raise MalformedError
        if early_arguments or not has_arguments:
            reply.start_call(name)
            reply.arguments(early_arguments or "{}")

    def rule(self, lark: "Lark", tools: tuple[Tool, ...]) -> str:
        """A call to any one of them."""
        writer = lark.json_writer
        middle = lark.rule(writer.member(self.arguments_key, "", comma=-1))
        calls = either(
            f"{quoted(dumped(tool.name))} {middle} {writer.write(tool.arguments)}" for tool in tools
        )
        first = dict.fromkeys(("type", *self.keys_before))
        before = [f"({writer.member(key, _OTHER_VALUE, comma=1)})?" for key in first]
        after = [f"({writer.member(key, _OTHER_VALUE, comma=-1)})?" for key in self.keys_after]
        return lark.rule(writer.envelope([*before, writer.member(self.name_key, calls), *after]))


def _skip_value(reader: Reader) -> Reading[None]:
    if (yield from reader.sees_spaced('"')):
        yield from reader.json_text()
    else:
        yield from reader.skip_space()
        yield from reader.take_run("0123456789", 20)
