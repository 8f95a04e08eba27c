"""The ways to reach a model. Each gives a function from a list of requests to their answers.

Where llama-cpp-python lacks an interface, it does what its users would: see each function.
"""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import library_calls
from loading import Setup
from openai_requests import Json, Request
from servers import as_flags, post, serving

Send = Callable[[list[Request]], list[Json]]

_MOST_CLIENTS = 8
_SAMPLING_FIELDS = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty", "seed")
# The keywords that the commands have flags for. The rest change nothing there.
_COMMAND_OPTIONS = ("n_ctx", "n_gpu_layers", "n_threads", "lora_path", "speculate")


def library(setup: Setup) -> Iterator[Send]:
    with closing(setup.load()) as llm:
        yield lambda requests: [library_calls.answer(setup, llm, each) for each in requests]


def threads(setup: Setup) -> Iterator[Send]:
    """The peer takes one request at a time."""
    if not setup.is_ours:
        yield from library(setup)
        return
    with setup.load() as llm, ThreadPoolExecutor(_MOST_CLIENTS) as pool:
        yield lambda requests: list(pool.map(partial(library_calls.answer, setup, llm), requests))


def batch(setup: Setup) -> Iterator[Send]:
    """`Llama.batch`. The peer loops."""
    if not setup.is_ours:
        yield from library(setup)
        return
    with setup.load() as llm:
        yield lambda requests: llm.batch(library_calls.keywords(setup, each) for each in requests)


def in_asyncio(setup: Setup) -> Iterator[Send]:
    """`AsyncLlama`. The peer loops on another thread, and reads its streams there."""

    async def answer(request: Request) -> Json:
        result = await library_calls.begin(setup, model, request)
        return [chunk async for chunk in result][-1] if request.body.get("stream") else result

    async def send(requests: list[Request]) -> list[Json]:
        if setup.is_ours:
            return await asyncio.gather(*map(answer, requests))
        on_thread = partial(asyncio.to_thread, library_calls.answer, setup, llm)
        return [await on_thread(each) for each in requests]

    with closing(setup.load()) as llm, closing(asyncio.new_event_loop()) as loop:
        model = setup.module.AsyncLlama(llm) if setup.is_ours else None
        yield lambda requests: loop.run_until_complete(send(requests))


def _post_openai(port: int, request: Request) -> Json:
    return post(port, *request)


def _post_ollama(port: int, request: Request) -> Json:
    body = request.body
    options = {name: body[name] for name in _SAMPLING_FIELDS} | {"num_predict": body["max_tokens"]}
    fields = {"model": "benchmark", "messages": body["messages"], "options": options}
    answer = post(port, "/api/chat", fields | {"stream": body.get("stream", False)})
    return {"choices": [{"finish_reason": answer["done_reason"]}]}


def _post_responses(port: int, request: Request) -> Json:
    body = request.body
    fields = {"input": body["messages"], "max_output_tokens": body["max_tokens"], "store": False}
    answer = post(port, "/v1/responses", _common_fields(body) | fields)
    was_cut = answer.get("response", answer)["status"] == "incomplete"
    return {"choices": [{"finish_reason": "length" if was_cut else answer}]}


def _post_messages(port: int, request: Request) -> Json:
    body = request.body
    fields = {name: body[name] for name in ("messages", "max_tokens")}
    answer = post(port, "/v1/messages", _common_fields(body) | fields, last="message_delta")
    reason = answer.get("delta", answer)["stop_reason"]
    return {"choices": [{"finish_reason": "length" if reason == "max_tokens" else reason}]}


def _common_fields(body: Json) -> Json:
    sampling = {name: body[name] for name in _SAMPLING_FIELDS}
    return sampling | {"model": "benchmark", "stream": body.get("stream", False)}


def server(setup: Setup, send: Callable[[int, Request], Json] = _post_openai) -> Iterator[Send]:
    """A client for each request."""
    options = setup.plain_options() | {"model_alias": "benchmark"}
    with (
        serving(sys.executable, setup.package, setup.model, options) as port,
        ThreadPoolExecutor(_MOST_CLIENTS) as pool,
    ):
        yield lambda requests: list(pool.map(partial(send, port), requests))


def other_protocol(send: Callable[[int, Request], Json], setup: Setup) -> Iterator[Send]:
    """Chats on its route. The peer has only OpenAI's chat completions."""
    yield from server(setup, send if setup.is_ours else _post_openai)


def run_command(setup: Setup) -> Iterator[Send]:
    """A process of `surefoot run` for each chat. The peer runs a script."""

    def run(request: Request) -> Json:
        body = request.body
        fields = {name: body[name] for name in (*_SAMPLING_FIELDS, "max_tokens")}
        finished = _surefoot("run", setup, fields, body["messages"][-1]["content"])
        was_cut = "cut off at the length limit" in finished.stderr
        return {"choices": [{"finish_reason": "length" if was_cut else finished.stderr}]}

    yield (lambda requests: list(map(run, requests))) if setup.is_ours else partial(_script, setup)


def batch_command(setup: Setup) -> Iterator[Send]:
    """One process of `surefoot batch` for all the requests. The peer runs a script."""

    def send(requests: list[Request]) -> list[Json]:
        lines = (
            json.dumps({"custom_id": str(index), "method": "POST", "url": route, "body": body})
            for index, (route, body) in enumerate(requests)
        )
        with TemporaryDirectory() as folder:
            source, output = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
            source.write_text("\n".join(lines))
            _surefoot("batch", setup, {}, str(source), str(output))
            records = list(map(json.loads, output.read_bytes().splitlines()))
        records.sort(key=lambda record: int(record["custom_id"]))
        return [record["response"]["body"] for record in records]

    yield send if setup.is_ours else partial(_script, setup)


def _surefoot(
    command: str, setup: Setup, fields: Json, *operands: str
) -> subprocess.CompletedProcess[str]:
    options = {key: each for key, each in setup.plain_options().items() if key in _COMMAND_OPTIONS}
    flags = as_flags({name.replace("_", "-"): each for name, each in (options | fields).items()})
    return _run(["-m", "surefoot", command, *flags, setup.model, *operands], "")


def _script(setup: Setup, requests: list[Request]) -> list[Json]:
    return json.loads(_run([library_calls.__file__], json.dumps([asdict(setup), requests])).stdout)


def _run(arguments: list[str], stdin: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *arguments]
    finished = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(finished.stderr)
    return finished


INTERFACES = {
    "library": contextmanager(library),
    "threads": contextmanager(threads),
    "batch": contextmanager(batch),
    "asyncio": contextmanager(in_asyncio),
    "server": contextmanager(server),
    "ollama": contextmanager(partial(other_protocol, _post_ollama)),
    "responses": contextmanager(partial(other_protocol, _post_responses)),
    "messages": contextmanager(partial(other_protocol, _post_messages)),
    "cli": contextmanager(run_command),
    "batch-file": contextmanager(batch_command),
}
