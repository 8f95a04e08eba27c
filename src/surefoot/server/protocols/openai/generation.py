"""Completions and chat. The library shapes each choice, and this puts the choices together."""

import pickle
import time
import uuid
from collections.abc import AsyncGenerator
from dataclasses import replace

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Json, thinking_variables, with_system
from surefoot.server.protocols.openai.bodies import ChatBody, CompletionBody
from surefoot.server.protocols.sampling import sampled_task
from surefoot.server.supervision.pool import Pool
from surefoot.server.supervision.run import Run
from surefoot.server.tasks import Generate

_CHAT_OPTIONS = (
    "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "logprobs",
    "top_logprobs",
)  # fmt: skip
_MOST_BYTES_IN_ALL = 64 << 20
_USUAL = {"temperature": 0.8}  # In chats too, as in llama_cpp.server.


async def whole(pool: Pool, entry: Entry, body: ChatBody | CompletionBody) -> Json:
    async with pool.running(entry, _tasks(entry, body)) as run:
        responses = await run.results()
    choices = [each["choices"][0] | {"index": index} for index, each in enumerate(responses)]
    head = _head(entry, body) | {"object": responses[0]["object"]}
    return head | {"choices": choices, "usage": _usage(run, body.n)}


async def chunks(
    pool: Pool, entry: Entry, body: ChatBody | CompletionBody
) -> AsyncGenerator[list[Json], None]:
    kind = "chat.completion.chunk" if isinstance(body, ChatBody) else "text_completion"
    head = _head(entry, body) | {"object": kind}
    if body.stream_options.include_usage:
        head["usage"] = None
    async with pool.running(entry, _tasks(entry, body)) as run:
        await run.accepted()
        yield []
        async for news in run.chunks():
            yield [head | {"choices": [each["choices"][0] | {"index": i}]} for i, each in news]
    if body.stream_options.include_usage:
        yield [head | {"choices": [], "usage": _usage(run, body.n)}]


def _tasks(entry: Entry, body: ChatBody | CompletionBody) -> list[Generate]:
    """`n` for each prompt. The scheduler evaluates a prompt that they share once."""
    if body.best_of > body.n:
        raise UnsupportedFeatureError("best_of is not supported: ask for n choices with logprobs")
    is_bias_by_text = body.logit_bias_type == "tokens"
    task = replace(
        sampled_task(entry, body, _USUAL),
        grammar=body.grammar or None,
        text_bias=body.logit_bias if is_bias_by_text else {},
        only_echoes=isinstance(body, CompletionBody) and body.echo and body.max_tokens == 0,
        is_gathered=not body.stream,
    )
    shared = task.options | {
        "stream": body.stream,
        "response_format": body.response_format,
        "logit_bias": None if is_bias_by_text else body.logit_bias,
    }
    prompts = [_chat_options(entry, body)] if isinstance(body, ChatBody) else _prompts(body)
    if len(prompts) * body.n > 1:
        _check_copies(body, prompts)
    seed = task.options.get("seed")
    sizes = [len(prompt.get("prompt", "")) + 1 for prompt in prompts]
    total_size = body.n * sum(sizes)
    return [
        replace(
            task,
            options=shared
            | prompt
            | {"seed": seed if seed is None or seed == -1 else seed + choice},
            logprobs_share=size / total_size,
        )
        for prompt, size in zip(prompts, sizes, strict=True)
        for choice in range(body.n)
    ]


def _check_copies(body: ChatBody | CompletionBody, prompts: list[Json]) -> None:
    """A worker is sent all of each choice's request."""
    common = len(pickle.dumps((body.grammar, body.response_format, body.logit_bias, body.stop)))
    if body.n * sum(common + len(pickle.dumps(each)) for each in prompts) > _MOST_BYTES_IN_ALL:
        raise InvalidArgumentError(
            f"The request's size, counted for each choice, exceeds {_MOST_BYTES_IN_ALL} bytes: ask "
            "for fewer at a time"
        )


def _prompts(body: CompletionBody) -> list[Json]:
    options = {"suffix": body.suffix, "echo": body.echo, "logprobs": body.logprobs}
    return [options | {"prompt": prompt} for prompt in body.prompt]


def _chat_options(entry: Entry, body: ChatBody) -> Json:
    variables: Json = {}
    for switch in (body.reasoning_effort, body.reasoning, body.thinking, body.enable_thinking):
        variables |= thinking_variables(switch)
    return {name: getattr(body, name) for name in _CHAT_OPTIONS} | {
        "messages": entry.conversation(with_system(body.system, body.messages)),
        "chat_template_kwargs": variables | body.chat_template_kwargs,
    }


def _head(entry: Entry, body: ChatBody | CompletionBody) -> Json:
    prefix = "chatcmpl" if isinstance(body, ChatBody) else "cmpl"
    name = body.model or entry.name
    return {"id": f"{prefix}-{uuid.uuid4()}", "created": int(time.time()), "model": name}


def _usage(run: Run, choices_per_prompt: int) -> Json:
    read = sum(len(ticket.progress.prompt) for ticket in run.tickets[::choices_per_prompt])
    written = sum(len(ticket.progress.delivered) for ticket in run.tickets)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
