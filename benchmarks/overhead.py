"""What Python, and a JSON schema, add to each generated token.

usage: overhead.py [MODEL]

Each figure is a ratio within one reply: its whole time, over the time inside the engine's decoding
and sampling. So a machine whose speed drifts changes both alike.
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from surefoot import AsyncLlama, Llama
from surefoot.native.library import engine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS = 9
TOKENS = 128

MESSAGES = [{"role": "user", "content": "List twenty cities as JSON, and describe each."}]
CITY = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "population": {"type": "integer"},
        "climate": {"enum": ["tropical", "dry", "temperate", "polar"]},
        "description": {"type": "string"},
    },
    "required": ["name", "population", "climate", "description"],
}
SCHEMA = {"type": "array", "items": CITY, "minItems": 20}


class EngineClock:
    """Sums the time inside the engine's calls."""

    def __init__(self) -> None:
        self.seconds = 0.0
        for name in ("sf_decode", "sf_sample"):
            setattr(engine(), name, self._timed(getattr(engine(), name)))

    def _timed(self, function: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: object) -> None:
            started = time.perf_counter()
            function(*arguments)
            self.seconds += time.perf_counter() - started

        return call


def drain(chunks: Iterable[object]) -> None:
    for _ in chunks:
        pass


def main(model: str) -> None:
    llm = Llama(model, device="cpu", speculate=False)
    clock, model_for_asyncio = EngineClock(), AsyncLlama(llm)
    no_end = dict.fromkeys(llm.core_model.tokenizer.end_tokens, -1e9)

    def chat(**options: Any) -> Any:
        return llm.create_chat_completion(MESSAGES, max_tokens=TOKENS, seed=1, **options)

    async def stream_asynchronously() -> None:
        chunks = await model_for_asyncio.create_chat_completion(
            MESSAGES, max_tokens=TOKENS, seed=1, stream=True
        )
        async for _ in chunks:
            pass

    ways: dict[str, Callable[[], object]] = {
        "Chat": chat,
        "Chat, streamed": lambda: drain(chat(stream=True)),
        "Chat, streamed through asyncio": lambda: asyncio.run(stream_asynchronously()),
        "With logit_bias": lambda: chat(logit_bias=no_end),
        "With 5 top_logprobs": lambda: chat(logprobs=True, top_logprobs=5),
        "With a JSON schema": lambda: chat(
            response_format={"type": "json_object", "schema": SCHEMA}
        ),
    }
    shares: dict[str, list[float]] = {name: [] for name in ways}
    paces = []
    for _ in range(1 + ROUNDS):  # The first fills the prompt's cache, and loads llguidance.
        for name, way in ways.items():
            clock.seconds, started = 0, time.perf_counter()
            way()
            shares[name].append((time.perf_counter() - started) / clock.seconds - 1)
            paces.append(clock.seconds / TOKENS)

    print(f"The engine takes {1000 * statistics.median(paces):.1f} ms a token.\n")
    print("| Reply | Added to the engine's time | Range |\n|---|---|---|")
    for name, (_, *values) in shares.items():
        median = statistics.median(values)
        print(f"| {name} | {median:.1%} | {min(values):.1%} to {max(values):.1%} |")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else MODEL)
