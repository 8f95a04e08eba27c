"""Chat replies in OpenAI's shapes, whole or in chunks."""

from collections import defaultdict
from typing import Any

from surefoot.chat.parsing.deltas import CallArguments, CallStart, Content, Delta, Reasoning
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.scheduler.logprobs import ScoredToken
from surefoot.scheduler.reply_job import Piece, ReplyJob
from surefoot.shapes.responses import Responder, Response
from surefoot.text.tokenizer import Tokenizer

_CHUNK = "chat.completion.chunk"


class ChatResponder(Responder):
    def __init__(
        self, job: ReplyJob, model: str, tokenizer: Tokenizer, parser: ReplyParser
    ) -> None:
        super().__init__(job, model, "chatcmpl")
        self._tokenizer = tokenizer
        self._parser = parser
        self._unsent: list[ScoredToken] = []  # Their text is held back by the parser.

    def whole(self) -> Response:
        piece = self._job.read_rest()
        message = _message([*self._parser.feed(piece.text), *self._parser.finish()])
        choice = {"logprobs": self._logprobs(piece.scored), "finish_reason": self._finish_reason()}
        return self._with_usage(self._wrap("chat.completion", message=message, **choice))

    def opening(self) -> list[Response]:
        return [self._wrap(_CHUNK, delta={"role": "assistant"})]

    def chunks(self, piece: Piece) -> list[Response]:
        self._unsent += piece.scored
        return list(map(self._chunk, self._parser.feed(piece.text)))

    def closing(self) -> list[Response]:
        self._unsent += self._job.read_rest().scored
        chunks = list(map(self._chunk, self._parser.finish()))
        if self._unsent:
            chunks.append(self._chunk(Content("")))
        return [*chunks, self._wrap(_CHUNK, delta={}, finish_reason=self._finish_reason())]

    def _chunk(self, delta: Delta) -> Response:
        scored, self._unsent = self._unsent, []
        return self._wrap(_CHUNK, delta=_delta(delta), logprobs=self._logprobs(scored))

    def _finish_reason(self) -> str | None:
        reason = self._job.finish_reason
        return "tool_calls" if self._parser.has_whole_calls and reason == "stop" else reason

    def _logprobs(self, scored: list[ScoredToken]) -> dict[str, Any] | None:
        if self._job.request.top_logprobs is None:
            return None
        content = [
            self._entry(each.token, each.logprob)
            | {"top_logprobs": [self._entry(*other) for other in each.top]}
            for each in scored
        ]
        return {"content": content, "refusal": None}

    def _entry(self, token: int, logprob: float) -> dict[str, Any]:
        piece = self._tokenizer.piece(token, special=True)
        return {"token": piece.decode(errors="ignore"), "logprob": logprob, "bytes": list(piece)}


def _delta(delta: Delta) -> dict[str, Any]:
    if isinstance(delta, Content):
        return {"content": delta.text}
    if isinstance(delta, Reasoning):
        return {"reasoning_content": delta.text}
    call: dict[str, Any] = {"index": delta.index}
    if isinstance(delta, CallStart):
        call |= {"id": delta.id, "type": "function"}
        call["function"] = {"name": delta.name, "arguments": ""}
    else:
        call["function"] = {"arguments": delta.text}
    # The older field has room for one call.
    older = {"function_call": dict(call["function"])} if delta.index == 0 else {}
    return {"tool_calls": [call], **older}


def _message(deltas: list[Delta]) -> dict[str, Any]:
    content = "".join(delta.text for delta in deltas if isinstance(delta, Content))
    message: dict[str, Any] = {"role": "assistant", "content": content}
    if reasoning := "".join(delta.text for delta in deltas if isinstance(delta, Reasoning)):
        message["reasoning_content"] = reasoning
    arguments = defaultdict(list)
    for delta in deltas:
        if isinstance(delta, CallArguments):
            arguments[delta.index].append(delta.text)
    calls: list[dict[str, Any]] = []
    for delta in deltas:
        if isinstance(delta, CallStart):
            function = {"name": delta.name, "arguments": "".join(arguments[delta.index])}
            calls.append({"id": delta.id, "type": "function", "function": function})
    if calls:
        message |= {"content": content or None, "tool_calls": calls}
        message["function_call"] = dict(calls[0]["function"])
    return message
