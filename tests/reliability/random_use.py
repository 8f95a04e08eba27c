"""Users who do random things to one model, and hold each answer against that of a lone request."""

import asyncio
import itertools
import random
import threading
from contextlib import suppress

import numpy as np
import pytest

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.interrupts import interrupt_at
from support.replies import VISIBLE, text_of
from surefoot import AsyncLlama, Llama
from surefoot.errors import ContextOverflowError, StateError
from surefoot.llama_cache import LlamaRAMCache
from surefoot.llama_grammar import LlamaGrammar
from surefoot.native.context import Device

# A GPU's logits are far closer than this to the CPU's, for F32 weights.
_DECISIVE_MARGIN = 0.05


class Answers:
    """Requests that share prefixes of all lengths, and what each gives on the CPU, alone."""

    def __init__(self, path, *, is_exact):
        """Unless `is_exact`, requests are greedy and end before any token that is a near tie."""
        self.path, self.is_exact = path, is_exact
        stem = random_tokens(150, seed=99)
        shared = (0, 5, 70, 70, 130, 150) if is_exact else (0, 5, 20, 66)
        prompts = [stem[:n] + random_tokens(3 + 9 * (i % 3), i) for i, n in enumerate(shared)]
        with Llama(path, device="cpu", n_threads=1, n_ctx=256, embedding=True) as llm:
            make = self._sampled if is_exact else self._decisive
            self.requests = [make(llm, prompt, seed) for seed, prompt in enumerate(prompts)]
            self.texts, self.tokens = [], []
            for request in self.requests:
                llm.reset()
                self.texts.append(text_of(llm(**request)))
                llm.reset()
                self.tokens.append(list(itertools.islice(greedy(llm, request), 4)))
            self.embedding = np.array(llm.embed("Some text"), np.float32)

    def assert_same(self, actual, expected):
        if self.is_exact:
            assert_same_bits(actual, expected)
        else:
            np.testing.assert_allclose(actual, expected, atol=_DECISIVE_MARGIN / 2)

    def check_state(self, state):
        """Whatever was in the default sequence, its cache and its logits are its tokens'."""
        tokens = state.input_ids.tolist()
        if not 0 < len(tokens) < 256:
            return
        expected = logits_of(open_context(self.path, threads=1, device=Device.CPU), [*tokens, 5])
        if len(state.scores):
            self.assert_same(state.scores[-1], expected[-2])
        with Llama(self.path, device="cpu", n_threads=1, n_ctx=256) as llm:
            llm.load_state(state)
            llm.eval([5])
            self.assert_same(llm.scores[-1], expected[-1])

    @staticmethod
    def _sampled(llm, prompt, seed):
        extras = [
            {"repeat_penalty": 1.2},
            {"mirostat_mode": 2, "logprobs": 1},
            {"grammar": LlamaGrammar.from_string("root ::= [a-m]{5,30}")},
        ]
        request = {"prompt": prompt, "max_tokens": 12 + seed, "seed": seed, "logit_bias": VISIBLE}
        return request | extras[seed % 3]

    @staticmethod
    def _decisive(llm, prompt, seed):
        def measure(_, scores):
            margins.append(np.diff(np.sort(scores)[-2:])[0])
            return scores

        for last in range(256):
            margins = []
            request = {"prompt": [*prompt, last], "max_tokens": 5, "logit_bias": VISIBLE}
            llm(**request, temperature=0, logits_processor=measure)
            if min(margins) > _DECISIVE_MARGIN:
                return request | {"temperature": 0}
        pytest.fail("Every reply has a near tie")


def greedy(llm, request):
    def visible(_, scores):
        scores[list(VISIBLE)] = -np.inf
        return scores

    return llm.generate(request["prompt"], temp=0, logits_processor=visible)


class Shared:
    """A model that any user may close and replace."""

    def __init__(self, load, answers, break_device=None):
        self.load, self.answers, self.break_device = load, answers, break_device
        self.llm = load()
        self.closed, self.states = [], []
        self.replacing = threading.Lock()


class User:
    def __init__(self, shared, seed):
        self._shared, self._answers = shared, shared.answers
        self._random = random.Random(seed)
        self._streams = []  # Of the model, the chunks, the text so far and the whole text.
        self._weights = {
            self.complete: 3, self.open_stream: 4, self.read: 8, self.drop_stream: 1,
            self.batch: 1, self.gather_and_cancel: 1, self.generate: 2, self.embed: 1,
            self.fail_in_a_callback: 1, self.save: 2, self.load: 2, self.rewind_and_eval: 2,
            self.switch_cache: 1, self.close: 0.4,
        }  # fmt: skip
        if shared.break_device:
            self._weights[lambda _: shared.break_device(self._random)] = 4

    def act(self, count):
        weights = dict(self._weights)
        if threading.current_thread() is threading.main_thread():
            weights[self.press_ctrl_c] = 3
        for action in self._random.choices(list(weights), list(weights.values()), k=count):
            self._unless_closed(self._shared.llm, action)
        while self._streams:
            self.read(None, count=None)

    def complete(self, llm):
        request, text = self._pick()
        assert text_of(llm(**request)) == text

    def open_stream(self, llm):
        request, text = self._pick()
        self._streams.append((llm, llm(**request, stream=True), [], text))

    def read(self, _, count=3):
        if not self._streams:
            return
        stream = self._streams.pop(self._random.randrange(len(self._streams)))
        llm, chunks, said, text = stream

        def read_some(_):
            some = list(itertools.islice(chunks, count))
            said.append(text_of(some))
            if len(some) == count:
                assert text.startswith("".join(said))
                self._streams.append(stream)
            else:
                assert "".join(said) == text

        self._unless_closed(llm, read_some)

    def drop_stream(self, _):
        del self._streams[:1]

    def batch(self, llm):
        requests, texts = zip(*(self._pick() for _ in range(3)), strict=True)
        assert tuple(map(text_of, llm.batch(requests))) == texts

    def gather_and_cancel(self, llm):
        requests, texts = zip(*(self._pick() for _ in range(3)), strict=True)

        async def main():
            model = AsyncLlama(llm)
            tasks = [asyncio.create_task(model(**request)) for request in requests]
            await asyncio.sleep(self._random.random() / 200)
            tasks[0].cancel()
            return await asyncio.gather(*tasks, return_exceptions=True)

        for index, reply in enumerate(asyncio.run(main())):
            if isinstance(reply, Exception):
                raise reply
            if index or not isinstance(reply, asyncio.CancelledError):
                assert text_of(reply) == texts[index]

    def generate(self, llm):
        index = self._random.randrange(len(self._answers.requests))
        tokens = greedy(llm, self._answers.requests[index])
        assert list(itertools.islice(tokens, 4)) == self._answers.tokens[index]

    def embed(self, llm):
        embedding = np.array(llm.embed("Some text"), np.float32)
        self._answers.assert_same(embedding, self._answers.embedding)

    def fail_in_a_callback(self, llm):
        with pytest.raises(ZeroDivisionError):
            llm(**self._pick()[0], logits_processor=lambda *_: 1 / 0)

    def save(self, llm):
        self._shared.states.append(state := llm.save_state())
        self._answers.check_state(state)

    def load(self, llm):
        if self._shared.states:
            llm.load_state(self._random.choice(self._shared.states))

    def rewind_and_eval(self, llm):
        llm.core_model.runner.scheduler.truncate_default(self._random.choice([0, 10, 75, 256]))
        with suppress(ContextOverflowError):
            llm.eval(random_tokens(self._random.randrange(1, 20)))

    def switch_cache(self, llm):
        llm.set_cache(None if llm.cache else LlamaRAMCache())

    def close(self, llm):
        shared = self._shared
        with shared.replacing:
            if shared.llm is llm:
                shared.closed.append(llm)
                shared.llm = shared.load()
        llm.close()

    def press_ctrl_c(self, llm):
        action = self._random.choice([self.complete, self.batch, self.load, self.embed])
        with interrupt_at(self._random.randrange(400)):
            action(llm)

    def _pick(self):
        index = self._random.randrange(len(self._answers.requests))
        return self._answers.requests[index], self._answers.texts[index]

    def _unless_closed(self, llm, action):
        try:
            action(llm)
        except StateError as error:
            if "closed" not in str(error) or llm not in self._shared.closed:
                raise
