"""Takes a reply apart as it comes."""

from surefoot.chat.parsing.deltas import Content, Delta, Reasoning
from surefoot.chat.parsing.reader import Reader
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax


class ReplyParser:
    """Joined, the deltas are the same however the text is split. Only calls' ids are random."""

    def __init__(self, syntax: Syntax, expected: Expected) -> None:
        self._reader = Reader()
        names = [tool.name for tool in expected.tools.callable]
        self._reply = Reply(self._reader, names, streams_calls=syntax.enforces_calls(expected))
        self._is_parallel = expected.tools.parallel
        self._reading = syntax.read_reply(self._reader, self._reply, expected)

    @property
    def has_whole_calls(self) -> bool:
        """Whether the reply calls tools, and none of its calls was cut off."""
        return 0 < self._reply.finished_calls == self._reply.started_calls

    def feed(self, text: str) -> list[Delta]:
        self._reader.add(text)
        next(self._reading, None)
        return self._collect()

    def finish(self) -> list[Delta]:
        self._reader.ended = True
        next(self._reading, None)
        self._reply.end()
        return self._collect()

    def _collect(self) -> list[Delta]:
        """Where no grammar holds it, a model may make more calls than the caller allows."""
        deltas = self._reply.collect()
        if self._is_parallel:
            return deltas
        return [each for each in deltas if isinstance(each, Content | Reasoning) or each.index == 0]
