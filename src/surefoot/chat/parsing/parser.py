"""Takes a reply apart as it comes."""

from surefoot.chat.parsing.custom_inputs import CustomInputs
from surefoot.chat.parsing.deltas import Content, Delta, Reasoning
from surefoot.chat.parsing.reader import Reader
from surefoot.chat.parsing.reply import Enforcer, Reply
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax


class ReplyParser:
    """Joined, the deltas are the same however the text is split. Only calls' ids are random."""

    def __init__(
        self, syntax: Syntax, expected: Expected, enforcer: Enforcer | None = None
    ) -> None:
        """Without an `enforcer`, a grammar holds the calls only if it holds the whole reply."""
        self.reader = Reader()
        enforcer = None if expected.is_held else enforcer or (lambda _: False)
        self.reply = Reply(self.reader, expected.tools, enforcer)
        self._is_parallel = expected.tools.parallel
        has_custom = any(tool.is_custom for tool in expected.tools.callable)
        self._inputs = CustomInputs() if has_custom else None
        self._reading = syntax.read_reply(self.reader, self.reply, expected)
        next(self._reading, None)

    @property
    def has_whole_calls(self) -> bool:
        """Whether the reply calls tools, and none of its calls was cut off."""
        return 0 < self.reply.finished_calls == self.reply.started_calls

    def feed(self, text: str) -> list[Delta]:
        self.reader.add(text)
        next(self._reading, None)
        return self._collect()

    def finish(self) -> list[Delta]:
        self.reader.ended = True
        next(self._reading, None)
        self.reply.end()
        return self._collect()

    def _collect(self) -> list[Delta]:
        """Where no grammar holds it, a model may make more calls than the caller allows."""
        deltas = self.reply.collect()
        if self._inputs:
            deltas = list(self._inputs.unwrapped(deltas))
        if self._is_parallel:
            return deltas
        return [each for each in deltas if isinstance(each, Content | Reasoning) or each.index == 0]
