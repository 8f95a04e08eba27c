"""Runs single passes below the scheduler, and sums up the engine's profile of each."""

import json
import os
import random
import statistics
from contextlib import closing
from pathlib import Path
from typing import Any

from gpu_check.timing import PASS_ROWS, Case, context_for, emit, read_job
from support.decoding import open_context, rows_for
from surefoot.native.context import Context, Device, Output


def tokens_for(context: Context, count: int) -> list[int]:
    return random.choices(range(context.vocab_size), k=count)


def profile_pass(context: Context, case: Case) -> list[dict[str, Any]]:
    """The prompt's last pass, or else a token of each sequence, `case.runs` times."""
    profile = Path(os.environ["SUREFOOT_CUDA_PROFILE"])
    count = 1 if case.generated else min(case.prompt, PASS_ROWS)
    start = case.prompt if case.generated else case.prompt - count
    sequences = [context.create_sequence() for _ in range(case.sequences)]
    for sequence in sequences if start else ():
        context.decode(rows_for(sequence, tokens_for(context, start), 0, Output.NONE))

    profile.write_bytes(b"")
    for _ in range(case.runs):
        rows = []
        for sequence in sequences:
            *tokens, last = tokens_for(context, count)
            rows += rows_for(sequence, tokens, start, Output.NONE)
            rows += rows_for(sequence, [last], start + len(tokens))
        context.decode(rows)
        for sequence in sequences:
            context.truncate_sequence(sequence, start)
    for sequence in sequences:
        context.free_sequence(sequence)

    times: dict[str, list[int]] = {}
    for launch in map(json.loads, profile.read_text().splitlines()):
        nanoseconds = launch.pop("nanoseconds")
        times.setdefault(json.dumps(launch), []).append(nanoseconds)
    return [
        json.loads(launch)
        | {"launches": len(each) // case.runs, "microseconds": statistics.median(each) / 1000}
        for launch, each in times.items()
    ]


def main() -> None:
    random.seed(0)
    job = read_job()
    cases = [Case(*case) for case in job["cases"]]
    settings = {"device": Device.REQUIRE_GPU, "single_gpu": True}
    with closing(
        open_context(job["path"], context_length=context_for(cases), **settings)
    ) as context:
        if len(context.placement()) > 1:
            emit(skipped="the model does not fit the card")
            return
        for case in cases:
            emit(case=case, kernels=profile_pass(context, case))


if __name__ == "__main__":
    main()
