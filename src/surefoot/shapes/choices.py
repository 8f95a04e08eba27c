"""One reply's events as a choice of OpenAI's: whole, or in chunks."""

import abc
from collections.abc import Iterable, Sequence
from typing import Any

from surefoot.chat.parsing.deltas import CallStart, Content, Delta, Reasoning, calls_in, text_of
from surefoot.model.events import Event, Finish, Logprobs, Start, TokenLogprob

Json = dict[str, Any]


class Choice(abc.ABC):
    def __init__(self, index: int = 0, *, is_extended: bool = False) -> None:
        """One that `is_extended` has keys that llama-cpp-python's lacks, for HTTP clients."""
        self._index, self._is_extended = index, is_extended
        self._has_logprobs = False
        self._held: list[TokenLogprob] = []  # They go out with the next text.

    def chunks(self, events: Iterable[Event]) -> list[Json]:
        chunks = []
        for event in events:
            if isinstance(event, Delta):
                chunks.append(self._chunk(event))
            elif isinstance(event, Logprobs):
                self._held += event.tokens
            elif isinstance(event, Start):
                self._has_logprobs = event.has_logprobs
                chunks += map(self._choice, self._opening())
            elif isinstance(event, Finish):
                if self._held:  # Tokens that have no text of their own.
                    chunks.append(self._chunk(Content("")))
                chunks.append(self._choice(self._delta(None), reason=event.reason))
        return chunks

    def whole(self, events: Sequence[Event]) -> Json:
        start, finish = events[0], events[-1]
        assert isinstance(start, Start)
        assert isinstance(finish, Finish)
        tokens = [token for each in events if isinstance(each, Logprobs) for token in each.tokens]
        body = self._joined([each for each in events if isinstance(each, Delta)])
        logprobs = self._logprobs(tokens) if start.has_logprobs else None
        return self._choice(body, logprobs, finish.reason)

    def _chunk(self, delta: Delta) -> Json:
        held, self._held = self._held, []
        return self._choice(
            self._delta(delta), self._logprobs(held) if self._has_logprobs else None
        )

    def _choice(self, body: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
        return {"index": self._index, "logprobs": logprobs, "finish_reason": reason, **body}

    def _opening(self) -> list[Json]:
        return []

    @abc.abstractmethod
    def _delta(self, delta: Delta | None) -> Json:
        """None is for the last chunk."""

    @abc.abstractmethod
    def _joined(self, deltas: list[Delta]) -> Json: ...

    @abc.abstractmethod
    def _logprobs(self, tokens: list[TokenLogprob]) -> Json: ...


class TextChoice(Choice):
    def _delta(self, delta: Delta | None) -> Json:
        return {"text": delta.text if isinstance(delta, Content) else ""}

    def _joined(self, deltas: list[Delta]) -> Json:
        return {"text": text_of(deltas, Content)}

    def _logprobs(self, tokens: list[TokenLogprob]) -> Json:
        # Only these have the bytes of a token that is part of a character.
        entries = {"content": logprob_entries(tokens)} if self._is_extended else {}
        return {
            "tokens": [each.piece.decode(errors="ignore") for each in tokens],
            "text_offset": [each.offset for each in tokens],
            "token_logprobs": [each.logprob for each in tokens],
            "top_logprobs": list(map(_alternatives, tokens)),
            **entries,
        }


class ChatChoice(Choice):
    _is_call_custom = False  # Of the call whose arguments are streaming.

    def _opening(self) -> list[Json]:
        return [{"delta": {"role": "assistant"}}]

    def _delta(self, delta: Delta | None) -> Json:
        if isinstance(delta, Content):
            return {"delta": {"content": delta.text}}
        if isinstance(delta, Reasoning):
            return {"delta": self._thought(delta.text)}
        if delta is None:
            return {"delta": {}}
        if isinstance(delta, CallStart):
            self._is_call_custom, call = delta.is_custom, _call(delta, "")
        elif self._is_call_custom:
            call = {"custom": {"input": delta.text}}
        else:
            call = {"function": {"arguments": delta.text}}
        older = _older_field(call) if delta.index == 0 else {}
        return {"delta": {"tool_calls": [{"index": delta.index, **call}], **older}}

    def _joined(self, deltas: list[Delta]) -> Json:
        content = text_of(deltas, Content)
        message: Json = {"role": "assistant", "content": content}
        if reasoning := text_of(deltas, Reasoning):
            message |= self._thought(reasoning)
        if calls := [_call(*each) for each in calls_in(deltas)]:
            message |= {"content": content or None, "tool_calls": calls, **_older_field(calls[0])}
        return {"message": message}

    def _logprobs(self, tokens: list[TokenLogprob]) -> Json:
        return {"content": logprob_entries(tokens), "refusal": None}

    def _thought(self, text: str) -> Json:
        return {"reasoning_content": text} | ({"reasoning": text} if self._is_extended else {})


def _call(start: CallStart, text: str) -> Json:
    kind, key = ("custom", "input") if start.is_custom else ("function", "arguments")
    return {"id": start.id, "type": kind, kind: {"name": start.name, key: text}}


def _older_field(call: Json) -> Json:
    """It has room for one call, of a function."""
    return {"function_call": dict(call["function"])} if "function" in call else {}


def logprob_entries(tokens: Iterable[TokenLogprob]) -> list[Json]:
    """Entries of one token share its text and its bytes, which would be a third of the memory."""
    spellings: dict[bytes, Json] = {}

    def entry(piece: bytes, logprob: float | None) -> Json:
        if piece not in spellings:
            text = piece.decode(errors="ignore")
            spellings[piece] = {"token": text, "logprob": None, "bytes": list(piece)}
        return spellings[piece] | {"logprob": logprob}

    return [
        entry(each.piece, each.logprob) | {"top_logprobs": [entry(*other) for other in each.top]}
        for each in tokens
    ]


def _alternatives(token: TokenLogprob) -> dict[str, float] | None:
    """The chosen token is always among them. Of others with one text, the likeliest stays."""
    if token.logprob is None:
        return None
    alternatives: dict[str, float] = {}
    for piece, logprob in token.top:
        alternatives.setdefault(piece.decode(errors="ignore"), logprob)
    return alternatives | {token.piece.decode(errors="ignore"): token.logprob}
