"""One timed run of one engine, in a process of its own, which imports little else.

Reads a job from compare.py as JSON, and prints its figures as JSON.
"""

import json
import random
import sys
import time
from contextlib import closing
from typing import Any

from loading import Setup, shared_options

START_PROMPT, START_GENERATED = 3, 32
WARM_UP_PROMPT = 32
GENERATED_TOKENS = 48
# An engine that collapses under contention is timed over fewer tokens.
LONGEST_GENERATION_SECONDS = 5
# A shared machine's speed changes by the second, so a run's prompts add up to this many tokens.
PROMPT_TOKENS_OF_A_RUN = 768


def peak_memory() -> int:
    """Unlike getrusage's, this figure does not start from the parent process's."""
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def token_times(
    llm: Any, prompt: list[int], count: int, patience: float = float("inf")
) -> list[float]:
    """When each token came. It stops `patience` seconds after the first."""
    times: list[float] = []
    with closing(llm.generate(prompt)) as tokens:
        for _ in tokens:
            times.append(time.perf_counter())
            if len(times) == count or times[-1] - times[0] > patience:
                break
    return times


def measure(job: dict[str, Any]) -> dict[str, float]:
    length = job["prompt_tokens"]
    context = max(length, WARM_UP_PROMPT) + GENERATED_TOKENS + 1
    draw = random.Random(0)

    def fresh_prompt(size: int) -> list[int]:
        llm.reset()
        return draw.choices(range(100, llm.n_vocab()), k=size)

    setup = Setup(job["package"], job["model"], shared_options(job["threads"]) | {"n_ctx": context})
    started = time.perf_counter()
    llm = setup.load()  # This imports the package.
    start = token_times(llm, fresh_prompt(START_PROMPT), START_GENERATED)

    def speeds() -> tuple[float, float]:
        prompt = fresh_prompt(length)
        asked = time.perf_counter()
        first, *rest = token_times(llm, prompt, 1 + GENERATED_TOKENS, LONGEST_GENERATION_SECONDS)
        return length / (first - asked), len(rest) / (rest[-1] - first)

    token_times(llm, fresh_prompt(WARM_UP_PROMPT), 1)
    count = max(PROMPT_TOKENS_OF_A_RUN // max(length, WARM_UP_PROMPT), 1)
    rounds = [speeds() for _ in range(count)]
    figures = {
        "prompt": max(prompt for prompt, _ in rounds),
        "generation": max(generation for _, generation in rounds),
        "first_token_seconds": start[0] - started,
        "short_reply_seconds": start[-1] - started,
        "peak_bytes": peak_memory(),
    }
    if setup.is_ours:
        figures["cache_bytes"] = sum(device.cache_bytes for device in llm.placement)
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(json.load(sys.stdin))))
