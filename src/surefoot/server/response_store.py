"""The responses that later requests may refer to. They are kept in memory, within two bounds."""

import json
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from surefoot.server.refusals import RefusalError

Json = dict[str, Any]

# What Python spends on keeping a text, and on each mention of one.
_TEXT_BYTES, _MENTION_BYTES = 256, 8
# Clients resend these with every request, so they are kept apart, to be shared.
_REPEATED_FIELDS = ("instructions", "tools")


@dataclass(frozen=True)
class _Record:
    """One response's own part of a conversation, as JSON."""

    previous_id: str | None
    fields: tuple[bytes, ...]  # Objects, which together make the response but for its output.
    inputs: tuple[bytes, ...]
    outputs: dict[str, bytes]  # By id.

    @property
    def texts(self) -> list[bytes]:
        return [*self.fields, *self.inputs, *self.outputs.values()]


class ResponseStore:
    """Equal texts are kept once, so a client that resends its history costs as little as a chain.

    A response counts as used before those that it follows. So the one that is unused for longest,
    which goes first, is never the start of a conversation that is still kept.
    """

    def __init__(self, most_bytes: int, most_responses: int) -> None:
        self.size = 0  # In bytes.
        self._most_bytes, self._most_responses = most_bytes, most_responses
        self._records: OrderedDict[str, _Record] = OrderedDict()
        self._owners: dict[str, str] = {}  # The response of each output item.
        self._texts: dict[bytes, bytes] = {}
        self._mentions: Counter[bytes] = Counter()

    def add(self, response: Json, inputs: Iterable[Json]) -> bool:
        """Whether it was kept. One whose conversation could never fit pushes no other out."""
        id, previous_id = response["id"], response["previous_response_id"]
        fields = {name: value for name, value in response.items() if name != "output"}
        repeated = [{name: fields.pop(name)} for name in _REPEATED_FIELDS]
        record = _Record(
            previous_id,
            tuple(map(self._shared, [fields, *repeated])),
            tuple(map(self._shared, inputs)),
            {item["id"]: self._shared(item) for item in response["output"]},
        )
        chain = {id: record} | self._chain(previous_id)
        if len(chain) > self._most_responses or _size_of(chain.values()) > self._most_bytes:
            return False
        self._records[id] = record
        self._owners.update((item_id, id) for item_id in record.outputs)
        for text in record.texts:
            self.size += _MENTION_BYTES + (0 if text in self._texts else len(text) + _TEXT_BYTES)
            self._texts.setdefault(text, text)
            self._mentions[text] += 1
        self._note_use(chain)
        while len(self._records) > self._most_responses or self.size > self._most_bytes:
            self.delete(next(iter(self._records)))
        return True

    def delete(self, id: str) -> None:
        record = self._record(id)
        del self._records[id]
        for item_id in record.outputs:
            del self._owners[item_id]
        for text in record.texts:
            self.size -= _MENTION_BYTES
            self._mentions[text] -= 1
            if not self._mentions[text]:
                self.size -= len(text) + _TEXT_BYTES
                del self._mentions[text], self._texts[text]

    def response(self, id: str) -> Json:
        record = self._record(id)
        fields = {name: value for each in _read(record.fields) for name, value in each.items()}
        return fields | {"output": _read(record.outputs.values())}

    def turns(self, id: str) -> list[tuple[str, list[Json], list[Json]]]:
        """The id, input and output of each response up to this one: all of them, or an error."""
        chain = self._chain(id)
        if lost := next(reversed(chain.values())).previous_id if chain else id:
            raise self._missing(f"response {lost}" + (f", which {id} follows," if chain else ""))
        self._note_use(chain)
        return [(k, _read(r.inputs), _read(r.outputs.values())) for k, r in reversed(chain.items())]

    def conversation_bytes(self, id: str | None) -> int:
        """What a request that follows this response holds, beside its own body."""
        return _size_of(self._chain(id).values())

    def items(self, ids: Sequence[str]) -> list[Json]:
        """Of responses' output."""
        if lost := next((id for id in ids if id not in self._owners), None):
            raise self._missing(f"item {lost}")
        self._note_use(self._owners[id] for id in ids)
        return _read(self._records[self._owners[id]].outputs[id] for id in ids)

    def _record(self, id: str) -> _Record:
        if id not in self._records:
            raise self._missing(f"response {id}")
        return self._records[id]

    def _chain(self, id: str | None) -> dict[str, _Record]:
        """From the newest back, for as long as they are kept."""
        chain = {}
        while id is not None and (record := self._records.get(id)):
            chain[id], id = record, record.previous_id
        return chain

    def _note_use(self, ids: Iterable[str]) -> None:
        for id in ids:
            self._records.move_to_end(id)

    def _shared(self, value: Json) -> bytes:
        text = json.dumps(value, separators=(",", ":")).encode()
        return self._texts.get(text, text)

    def _missing(self, what: str) -> RefusalError:
        reason = (
            "It was deleted, made with store: false or by another run of the server, or dropped to "
            "keep within max_stored_bytes and max_stored_responses"
            if self._most_bytes and self._most_responses
            else "No responses are kept here"
        )
        message = f"The {what} was not found. {reason}: send the whole conversation as input"
        return RefusalError(404, message, code="not_found")


def _size_of(records: Collection[_Record]) -> int:
    """Equal items each count, since a request that follows these holds every one."""
    fields = [text for each in records for text in each.fields]
    items = [text for each in records for text in (*each.inputs, *each.outputs.values())]
    mentions = len(fields) + len(items)
    return mentions * _MENTION_BYTES + sum(len(t) + _TEXT_BYTES for t in [*set(fields), *items])


def _read(texts: Iterable[bytes]) -> list[Json]:
    return list(map(json.loads, texts))
