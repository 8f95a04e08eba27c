"""Each kind of item in a response's output: its shape, and the events that build it up."""

import abc
import json
import secrets
from contextlib import suppress

from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.responses.toolbox import Address
from surefoot.server.protocols.signatures import signature_of

# The type of an event, after `response.`, and its own fields.
Step = tuple[str, Json]


def new_id(prefix: str) -> str:
    """Whoever knows one can read what it names, so it cannot be guessed."""
    return f"{prefix}_{secrets.token_hex(24)}"


class OutputItem(abc.ABC):
    def __init__(self, kind: str, prefix: str) -> None:
        self.id = new_id(prefix)
        self.status = "in_progress"
        self._kind = kind
        self._pieces: list[str] = []

    def shape(self) -> Json:
        fields = self._fields("".join(self._pieces))
        return {"id": self.id, "type": self._kind, "status": self.status, **fields}

    def opening(self) -> list[Step]:
        return []

    def add(self, text: str) -> list[Step]:
        self._pieces.append(text)
        return self._delta(text)

    def close(self, status: str) -> list[Step]:
        self.status = status
        return self._closing("".join(self._pieces))

    @abc.abstractmethod
    def _fields(self, text: str) -> Json: ...

    @abc.abstractmethod
    def _delta(self, text: str) -> list[Step]: ...

    @abc.abstractmethod
    def _closing(self, text: str) -> list[Step]: ...


class MessageItem(OutputItem):
    def __init__(self) -> None:
        super().__init__("message", "msg")
        self.logprobs: list[Json] = []
        self._sent_logprobs = 0

    def opening(self) -> list[Step]:
        return [("content_part.added", {"content_index": 0, "part": _text_part("", [])})]

    def _fields(self, text: str) -> Json:
        parts = [] if self.status == "in_progress" else [_text_part(text, self.logprobs)]
        return {"role": "assistant", "content": parts}

    def _delta(self, text: str) -> list[Step]:
        logprobs, self._sent_logprobs = self.logprobs[self._sent_logprobs :], len(self.logprobs)
        return [("output_text.delta", {"content_index": 0, "delta": text, "logprobs": logprobs})]

    def _closing(self, text: str) -> list[Step]:
        return [
            ("output_text.done", {"content_index": 0, "text": text, "logprobs": self.logprobs}),
            ("content_part.done", {"content_index": 0, "part": _text_part(text, self.logprobs)}),
        ]


def _text_part(text: str, logprobs: list[Json]) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}


class ThoughtItem(OutputItem):
    """A client that asks for a summary shows nothing else, so it gets the thought as that too."""

    def __init__(self, *, is_summary: bool, is_packed: bool) -> None:
        super().__init__("reasoning", "rs")
        self._is_summary, self._is_packed = is_summary, is_packed
        self._part_event, self._text_event, self._part_type, self._place = (
            ("reasoning_summary_part", "reasoning_summary_text", "summary_text", "summary_index")
            if is_summary
            else ("content_part", "reasoning_text", "reasoning_text", "content_index")
        )

    def opening(self) -> list[Step]:
        return [(f"{self._part_event}.added", {self._place: 0, "part": self._part("")})]

    def _fields(self, text: str) -> Json:
        if self.status == "in_progress":
            return {"summary": [], "content": []}
        return {
            "summary": [self._part(text)] if self._is_summary else [],
            "content": [{"type": "reasoning_text", "text": text}],
            **({"encrypted_content": signature_of(text)} if self._is_packed else {}),
        }

    def _delta(self, text: str) -> list[Step]:
        return [(f"{self._text_event}.delta", {self._place: 0, "delta": text})]

    def _closing(self, text: str) -> list[Step]:
        return [
            (f"{self._text_event}.done", {self._place: 0, "text": text}),
            (f"{self._part_event}.done", {self._place: 0, "part": self._part(text)}),
        ]

    def _part(self, text: str) -> Json:
        return {"type": self._part_type, "text": text}


class CallItem(OutputItem):
    def __init__(self, call_id: str, address: Address, *, is_custom: bool) -> None:
        kind, prefix, self._key = (
            ("custom_tool_call", "ctc", "input")
            if is_custom
            else ("function_call", "fc", "arguments")
        )
        super().__init__(kind, prefix)
        namespace = {"namespace": address.namespace} if address.namespace else {}
        self._head = {"call_id": call_id, "name": address.name, **namespace}

    def _fields(self, text: str) -> Json:
        return self._head | {self._key: text}

    def _delta(self, text: str) -> list[Step]:
        return [(f"{self._kind}_{self._key}.delta", {"delta": text})]

    def _closing(self, text: str) -> list[Step]:
        return [(f"{self._kind}_{self._key}.done", {self._key: text})]


class SearchItem(OutputItem):
    """A call to the client's search for tools. Its arguments are an object, which cannot stream."""

    def __init__(self, call_id: str) -> None:
        super().__init__("tool_search_call", "tsc")
        self._call_id = call_id

    def _fields(self, text: str) -> Json:
        arguments = {}
        with suppress(ValueError):  # They are yet to come, or its status says that they were cut.
            arguments = json.loads(text)
        return {"call_id": self._call_id, "execution": "client", "arguments": arguments}

    def _delta(self, text: str) -> list[Step]:
        return []

    def _closing(self, text: str) -> list[Step]:
        return []
