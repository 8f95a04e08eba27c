"""Calls that a model writes as plain JSON, whatever its own syntax: bare, fenced or in a list."""

from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.envelopes import Envelope

_WRAPPERS = {"```json": "```", "```": "```", "<tool_call>": "</tool_call>"}
STARTS = ("\n{", "\n[", "\n```", "<tool_call>")


def read_slips(reader: Reader, reply: Reply) -> Reading[None]:
    """All up to the end of the reply."""
    while True:
        wrapper = yield from reader.take_spaced(*_WRAPPERS)
        is_list = yield from reader.take_spaced("[")
        while True:
            yield from Envelope().read(reader, reply, is_marked=False)
            reply.end_call()
            yield from reader.take_spaced(",", ";")
            if not (yield from reader.sees_spaced("{")):
                break
        if is_list and not (yield from reader.take_spaced("]")):
            raise MalformedError
        yield from reader.take_spaced(_WRAPPERS[wrapper or "<tool_call>"])
        if not (yield from reader.sees_spaced(*_WRAPPERS)):
            return
