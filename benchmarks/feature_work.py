"""The work that features.py times. Each function prepares it, and yields the call to time.

That call is given a number, never the same twice, with which to make a prompt that is not cached.
"""

import importlib
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any, Literal

from interfaces import INTERFACES
from loading import Setup
from openai_requests import Json, Request, chat, check_length
from texts import PROSE, RENAMING

Work = Iterator[Callable[[int], object]]

SAMPLED_TOKENS = 16
EDITED_TOKENS = 128  # Fewer than the whole edit, so that both sides make as many.


def sending(setup: Setup, interface: str, requests: Callable[[int], list[Request]]) -> Work:
    def call(number: int) -> None:
        sent = requests(number)
        for request, answer in zip(sent, send(sent), strict=True):
            check_length(request, answer)

    with INTERFACES[interface](setup) as send:
        yield call


def loading(setup: Setup) -> Work:
    def call(_: int) -> None:
        with closing(setup.load()) as llm:
            llm.tokenize(b"Whatever is put off until the first call counts as loading.")

    yield call


def tokenizing(setup: Setup, text: str) -> Work:
    llm, data = setup.load(), text.encode()
    if not setup.is_ours:
        # It makes room for a trained context's tokens, and starts again if that is too little,
        # as it always is with only a vocabulary loaded. Just enough room is its best case.
        llm._model.n_ctx_train = len(llm.tokenize(data, True, True)).__int__
    yield lambda _: llm.tokenize(data, True, True)


def detokenizing(setup: Setup, count: int) -> Work:
    llm = setup.load()
    tokens = _tokens(llm, count)
    yield lambda _: llm.detokenize(tokens)


def rendering(setup: Setup, messages: list[Json]) -> Work:
    formats = importlib.import_module(f"{setup.package}.llama_chat_format")
    template = setup.load().metadata["tokenizer.chat_template"]
    formatter = formats.Jinja2ChatFormatter(template, eos_token="<|im_end|>", bos_token="")
    yield lambda _: formatter(messages=messages)


def sampling(setup: Setup, **settings: object) -> Work:
    llm = setup.load()
    [word] = _tokens(llm, 1)

    def call(_: int) -> None:
        llm.reset()
        with closing(llm.generate([word], **settings)) as tokens:
            list(islice(tokens, SAMPLED_TOKENS))

    yield call


def editing(setup: Setup) -> Work:
    """With speculation as it is by default, and nothing to guess from but the prompt."""
    llm = setup.module.Llama(setup.model, **setup.options)
    messages = [{"role": "user", "content": RENAMING}]

    def call(_: int) -> None:
        llm.reset()
        reply = llm.create_chat_completion(messages, temperature=0, max_tokens=EDITED_TOKENS)
        if reply["usage"]["completion_tokens"] != EDITED_TOKENS:
            raise RuntimeError(f"The reply ended early: {reply}")

    yield call


def processing_logits(setup: Setup) -> Work:
    processors = setup.module.LogitsProcessorList([lambda _, logits: logits])
    yield from sampling(setup, logits_processor=processors)


def evaluating(setup: Setup, count: int) -> Work:
    llm = setup.load()
    tokens = _tokens(llm, count)

    def call(_: int) -> object:
        llm.reset()
        llm.eval(tokens)
        return llm.scores[count - 1].max()

    yield call


def scoring(setup: Setup, choices: list[str]) -> Work:
    """After about 120 tokens. The peer evaluates those once too, and rewinds for each choice."""
    llm = setup.load()

    def by_hand(prompt: str, choices: list[str]) -> list[float]:
        start, scores = len(tokens := llm.tokenize(prompt.encode())), []
        llm.reset()
        llm.eval(tokens)
        for choice in choices:
            own = llm.tokenize(choice.encode(), False)
            llm.n_tokens = start
            llm.eval(own[:-1])
            logprobs = llm.logits_to_logprobs(llm.scores[start - 1 : start - 1 + len(own)])
            scores.append(float(logprobs[range(len(own)), own].sum()))
        return scores

    score = llm.score if setup.is_ours else by_hand
    yield lambda number: score(f"{number}. {PROSE[:500]}\n\nAnswer:", choices)


def answering_in_a_type(setup: Setup, tokens: int) -> Work:
    """The peer is given the class's schema, at each call."""
    from pydantic import BaseModel, Field

    class City(BaseModel):
        name: str
        population: int
        climate: Literal["tropical", "dry", "temperate", "polar"]

    class Cities(BaseModel):
        cities: list[City] = Field(min_length=10)  # Too long for a reply to complete.

    def call(number: int) -> None:
        shape = (
            Cities
            if setup.is_ours
            else {"type": "json_object", "schema": Cities.model_json_schema()}
        )
        messages = [{"role": "user", "content": f"{number}. List ten cities in JSON."}]
        request = chat(messages, tokens, response_format=shape)
        check_length(request, llm.create_chat_completion(**request.body))

    llm = setup.load()
    yield call


def saving_state(setup: Setup, count: int) -> Work:
    llm = setup.load()
    llm.eval(_tokens(llm, count))
    yield lambda _: llm.save_state()


def loading_state(setup: Setup, count: int) -> Work:
    llm = setup.load()
    llm.eval(_tokens(llm, count))
    state = llm.save_state()
    yield lambda _: llm.load_state(state)


def caching(setup: Setup, count: int, *, on_disk: bool) -> Work:
    """Two documents take turns, so that only the cache holds the one that is asked about."""
    llm = setup.load()
    tokens = _tokens(llm, 2 * count)

    def call(number: int) -> None:
        for document in (tokens[:count], tokens[count:]):
            llm.create_completion([*document, 100 + number], max_tokens=1, temperature=0)

    with TemporaryDirectory() as folder:
        package = setup.module
        llm.set_cache(package.LlamaDiskCache(folder) if on_disk else package.LlamaRAMCache())
        yield call


def _tokens(llm: Any, count: int) -> list[int]:
    return llm.tokenize(PROSE.encode(), False)[:count]
