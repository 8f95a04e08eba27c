"""One timed run of one engine, in a process of its own. Prints its figures as JSON.

usage: measure.py surefoot|llama_cpp MODEL PROMPT_TOKENS GENERATED_TOKENS THREADS
"""

import importlib
import json
import random
import re
import sys
import time
from pathlib import Path

WARM_UP_PROMPT, WARM_UP_GENERATED = 32, 4


def peak_memory() -> int:
    """Unlike getrusage's, this figure does not start from the parent process's."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def main(engine: str, model: str, prompt_length: int, generated: int, threads: int) -> None:
    started = time.perf_counter()
    llm = importlib.import_module(engine).Llama(
        model,
        n_ctx=prompt_length + generated + 1,
        n_gpu_layers=0,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=True,
        verbose=False,
    )
    load_seconds = time.perf_counter() - started
    words = random.Random(0)

    def run(prompt_length: int, generated: int) -> dict[str, float]:
        llm.reset()
        prompt = [words.randrange(100, llm.n_vocab()) for _ in range(prompt_length)]
        start = time.perf_counter()
        tokens = llm.generate(prompt)
        next(tokens)
        first = time.perf_counter()
        for _ in range(generated):
            next(tokens)
        end = time.perf_counter()
        return {"prompt": prompt_length / (first - start), "generation": generated / (end - first)}

    run(WARM_UP_PROMPT, WARM_UP_GENERATED)
    figures = run(prompt_length, generated)
    figures |= {"load_seconds": load_seconds, "peak_bytes": peak_memory()}
    if engine == "surefoot":
        figures["cache_bytes"] = sum(device.cache_bytes for device in llm.placement)
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
