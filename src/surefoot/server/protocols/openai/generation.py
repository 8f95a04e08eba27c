"""Completions and chat: from a body to the core's requests, and from their events to choices."""

from collections.abc import AsyncGenerator

from surefoot.chat.parsing.deltas import Reasoning
from surefoot.errors import UnsupportedFeatureError
from surefoot.model.events import Event
from surefoot.model.requests import ChatRequest, CompletionRequest
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.billing_header import without_billing_header
from surefoot.server.protocols.bodies import Json, with_system
from surefoot.server.protocols.openai.bodies import ChatBody, CompletionBody
from surefoot.server.protocols.sampling import choices_of, reply_options
from surefoot.server.supervision.pool import Pool
from surefoot.server.tasks import Generate
from surefoot.shapes.responses import Responder


async def whole(
    pool: Pool, entry: Entry, body: ChatBody | CompletionBody, *, tells_cached: bool = False
) -> Json:
    """What is cached depends on timing, so a batch's output does not tell it."""
    async with pool.running(entry, tasks := _tasks(entry, body), body.keep_alive) as run:
        replies = await run.results()
    answer = _responder(entry, body, len(tasks)).whole(*(_shown(body, each) for each in replies))
    if not tells_cached:
        del answer["usage"]["prompt_tokens_details"]
    return answer


async def chunks(
    pool: Pool, entry: Entry, body: ChatBody | CompletionBody
) -> AsyncGenerator[list[Json], None]:
    responder = _responder(entry, body, len(tasks := _tasks(entry, body)))
    if body.stream_options.include_usage:
        responder.head["usage"] = None
    async with pool.running(entry, tasks, body.keep_alive) as run:
        await run.accepted()
        yield []
        async for news in run.events():
            yield [
                chunk
                for index, events in news
                for chunk in responder.chunks(_shown(body, events), index)
            ]
    if body.stream_options.include_usage:
        yield [responder.head | {"choices": [], "usage": responder.usage()}]


def _responder(entry: Entry, body: ChatBody | CompletionBody, count: int) -> Responder:
    name, is_chat = body.model or entry.name, isinstance(body, ChatBody)
    return Responder(
        name, is_chat=is_chat, count=count, choices_per_prompt=body.n, is_extended=True
    )


def _shown(body: ChatBody | CompletionBody, events: list[Event]) -> list[Event]:
    if isinstance(body, ChatBody) and not body.include_reasoning:
        return [event for event in events if not isinstance(event, Reasoning)]
    return events


def _tasks(entry: Entry, body: ChatBody | CompletionBody) -> list[Generate]:
    """`n` for each prompt. The scheduler evaluates a prompt that they share once."""
    if body.best_of > body.n:
        raise UnsupportedFeatureError("best_of is not supported: ask for n choices with logprobs")
    options = reply_options(entry, body)
    shared: Json = {
        "stream": body.stream,
        "lora": body.lora,
        "grammar": body.grammar or None,
        "response_format": body.response_format,
        "text_bias" if body.logit_bias_type == "tokens" else "logit_bias": body.logit_bias,
    }
    requests: list[Generate]
    if isinstance(body, ChatBody):
        requests, sizes = [chat_request(entry, body, shared)], [1]
    else:
        shared |= {"top_logprobs": body.logprobs, "only_echoes": body.echo and body.max_tokens == 0}
        shared["names_alternatives"] = True
        requests = [CompletionRequest(p, body.suffix, body.echo, **shared) for p in body.prompt]
        sizes = [len(prompt) + 1 for prompt in body.prompt]
    return choices_of(requests, sizes, options, body.n)


def chat_request(entry: Entry, body: ChatBody, shared: Json) -> ChatRequest:
    return ChatRequest(
        entry.conversation(without_billing_header(with_system(body.system, body.messages))),
        body.tools,
        body.tool_choice,
        body.functions,
        body.function_call,
        body.parallel_tool_calls,
        body.template_variables(),
        continues=body.continues(body.messages[-1].get("role")),
        top_logprobs=body.top_logprobs if body.logprobs else None,
        **shared,
    )
