"""The body of `create_chat_completion`."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from surefoot import arguments
from surefoot.calls import Call, HandlerCall
from surefoot.chat.deltas import CallArguments, CallStart, Content, Delta, Reasoning
from surefoot.chat.parser import ReplyParser
from surefoot.generation.logprobs import ScoredToken
from surefoot.generation.reply_job import Piece, ReplyJob
from surefoot.responses import Responder, Response
from surefoot.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from surefoot.llama import Llama

_CHUNK = "chat.completion.chunk"


def prepare(llm: "Llama", options: Mapping[str, Any]) -> Call:
    """`options` has every argument of `create_chat_completion`."""
    if (handler := llm.chat_handler) is not None:
        given = {name: value for name, value in options.items() if name != "chat_template_kwargs"}
        return HandlerCall(functools.partial(handler, llama=llm, **given))

    llm._runner.require_generation()  # Before the template, which an encoder lacks.
    own_kwargs = arguments.keywords("chat_template_kwargs", options["chat_template_kwargs"])
    plan = llm._model.prompter.plan(
        options["messages"],
        chat_format=llm.chat_format,
        tools=options["tools"],
        tool_choice=options["tool_choice"],
        functions=options["functions"],
        function_call=options["function_call"],
        response_format=options["response_format"],
        grammar=arguments.grammar_of(options["grammar"]),
        template_kwargs={**llm.chat_template_kwargs, **own_kwargs},
    )
    request = llm._request(
        plan.prompt,
        {**options, "grammar": plan.grammar, "stopping_criteria": plan.stopping_criteria},
    )
    if plan.grammar is None:  # Under a grammar, they could only cut a valid reply short.
        request.stop += plan.stop
    request.end_tokens, request.shown_tokens = plan.end_tokens, plan.shown_tokens
    if options["logprobs"]:
        request.top_logprobs = arguments.whole_number(
            "top_logprobs", options["top_logprobs"] or 0, 0
        )

    job = llm._reply_job(request)
    model = options["model"] or llm.model_path
    responder = _ChatResponder(job, model, llm._model.tokenizer, plan.parser)
    return llm._call(job, responder, stream=bool(options["stream"]))


class _ChatResponder(Responder):
    def __init__(
        self, job: ReplyJob, model: str, tokenizer: Tokenizer, parser: ReplyParser
    ) -> None:
        super().__init__(job, model, "chatcmpl")
        self._tokenizer = tokenizer
        self._parser = parser
        self._has_calls = False
        self._unsent: list[ScoredToken] = []  # Their text is held back by the parser.

    def whole(self) -> Response:
        piece = self._job.read_rest()
        message = _message([*self._parser.feed(piece.text), *self._parser.finish()])
        self._has_calls = "tool_calls" in message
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
        self._has_calls |= isinstance(delta, CallStart)
        scored, self._unsent = self._unsent, []
        return self._wrap(_CHUNK, delta=_delta(delta), logprobs=self._logprobs(scored))

    def _finish_reason(self) -> str | None:
        reason = self._job.finish_reason
        return "tool_calls" if self._has_calls and reason == "stop" else reason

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
    return {"tool_calls": [call]}


def _message(deltas: list[Delta]) -> dict[str, Any]:
    content = "".join(delta.text for delta in deltas if isinstance(delta, Content))
    message: dict[str, Any] = {"role": "assistant", "content": content}
    if reasoning := "".join(delta.text for delta in deltas if isinstance(delta, Reasoning)):
        message["reasoning_content"] = reasoning
    calls: list[dict[str, Any]] = []
    for delta in deltas:
        if isinstance(delta, CallStart):
            function = {"name": delta.name, "arguments": ""}
            calls.append({"id": delta.id, "type": "function", "function": function})
        elif isinstance(delta, CallArguments):
            calls[delta.index]["function"]["arguments"] += delta.text
    if calls:
        message |= {"content": content or None, "tool_calls": calls}
        message["function_call"] = dict(calls[0]["function"])
    return message
