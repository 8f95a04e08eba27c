"""What the programs that measure share. The peer's Python runs it too, so it needs no package."""

import json
import random
import sys
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

# Sets a result apart from whatever else is printed.
MARK = "gpu-check:"
# The most that the engine runs at once.
PASS_ROWS = 512


class Case(NamedTuple):
    """With several sequences, the prompts are short, and only generation is reported."""

    prompt: int
    generated: int = 0
    sequences: int = 1
    runs: int = 3  # The best counts, so the first is a warm-up.


def read_job() -> Any:
    return json.loads(sys.argv[1])


def emit(**record: object) -> None:
    print(f"{MARK}{json.dumps(record)}", flush=True)


def context_for(cases: list[Case]) -> int:
    return max(case.prompt + case.generated for case in cases) + 1


def random_prompt(llm: Any, length: int) -> list[int]:
    return random.choices(range(llm.n_vocab()), k=length)


def time_cases(llm: Any, cases: list[Case], time_together: Callable[[Case], float]) -> None:
    """`time_together` gives the tokens a second of several sequences."""
    random.seed(0)
    for case in cases:
        runs = [
            {"generation": time_together(case)} if case.sequences > 1 else _time_reply(llm, case)
            for _ in range(case.runs)
        ]
        for phase in runs[0]:
            emit(case=case, phase=phase, tokens_per_second=max(run[phase] for run in runs))


def _time_reply(llm: Any, case: Case) -> dict[str, float]:
    prompt = random_prompt(llm, case.prompt)
    llm.reset()
    started = time.perf_counter()
    with closing(llm.generate(prompt)) as tokens:
        next(tokens)
        first = time.perf_counter()
        for _ in range(case.generated):
            next(tokens)
        last = time.perf_counter()
    speeds = {"prompt": case.prompt / (first - started)}
    return speeds | {"generation": case.generated / (last - first)} if case.generated else speeds
