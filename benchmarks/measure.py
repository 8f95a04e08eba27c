"""One timed run of one engine, in a process of its own, which imports little else.

Reads a job from compare.py as JSON, and prints its figures as JSON.
"""

import importlib
import json
import random
import sys
import time
from contextlib import closing
from typing import Any

GENERATED_TOKENS = 48
WARM_UP_PROMPT, WARM_UP_GENERATED, WARM_UP_TEXTS = 32, 4, 4
# An engine that collapses under contention is timed over fewer tokens.
LONGEST_GENERATION_SECONDS = 5
# What sentence-transformers gives all-MiniLM-L6-v2. The peer is slower with longer batches.
EMBEDDING_CONTEXT = 256


def peak_memory() -> int:
    """Unlike getrusage's, this figure does not start from the parent process's."""
    with open("/proc/self/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def load(job: dict[str, Any], **options: object) -> Any:
    return importlib.import_module(job["engine"]).Llama(
        job["model"],
        n_gpu_layers=0,
        n_threads=job["threads"],
        n_threads_batch=job["threads"],
        flash_attn=True,
        verbose=False,
        **options,
    )


def time_reply(llm: Any, prompt: list[int], count: int) -> tuple[float, dict[str, float]]:
    """Gives the moment of the first token too."""
    llm.reset()
    start = time.monotonic()
    with closing(llm.generate(prompt)) as tokens:
        next(tokens)
        first = last = time.monotonic()
        generated = 0
        while generated < count and last - first < LONGEST_GENERATION_SECONDS:
            next(tokens)
            generated, last = generated + 1, time.monotonic()
    speeds = {"prompt": len(prompt) / (first - start), "generation": generated / (last - first)}
    return first, speeds


def measure_generation(job: dict[str, Any]) -> dict[str, float]:
    length = job["prompt_tokens"]
    llm = load(job, n_ctx=max(length, WARM_UP_PROMPT) + GENERATED_TOKENS + 1)
    words = random.Random(0).choices(range(100, llm.n_vocab()), k=WARM_UP_PROMPT + length)
    first, _ = time_reply(llm, words[:WARM_UP_PROMPT], WARM_UP_GENERATED)
    _, figures = time_reply(llm, words[WARM_UP_PROMPT:], GENERATED_TOKENS)
    figures |= {"start_seconds": first - job["started"], "peak_bytes": peak_memory()}
    if job["engine"] == "surefoot":
        figures["cache_bytes"] = sum(device.cache_bytes for device in llm.placement)
    return figures


def measure_embedding(job: dict[str, Any]) -> dict[str, float]:
    llm = load(job, n_ctx=EMBEDDING_CONTEXT, embedding=True)
    llm.embed(job["texts"][:WARM_UP_TEXTS])
    start = time.monotonic()
    _, tokens = llm.embed(job["texts"][WARM_UP_TEXTS:], return_count=True)
    return {
        "prompt": tokens / (time.monotonic() - start),
        "start_seconds": start - job["started"],
        "peak_bytes": peak_memory(),
    }


if __name__ == "__main__":
    job = json.load(sys.stdin)
    print(json.dumps(measure_generation(job) if job["prompt_tokens"] else measure_embedding(job)))
