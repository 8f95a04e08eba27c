"""Times one feature on one side, in a process of its own.

Its first line of input is a job from features.py. It prepares that, warms it up and prints a line.
Then it answers each further line with the seconds that a call takes.
"""

import itertools
import json
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from feature_table import FEATURES
from loading import Setup

SHORTEST_RUN_SECONDS = 0.05


def seconds_a_call(call: Callable[[int], object], numbers: Iterator[int]) -> float:
    calls, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < SHORTEST_RUN_SECONDS:
        # Doubling, since reading the clock takes as long as the shortest calls.
        for number in itertools.islice(numbers, calls + 1):
            call(number)
        calls += calls + 1
    return seconds / calls


def main() -> None:
    job = json.loads(input())
    [feature] = [each for each in FEATURES if each.title == job["feature"]]
    numbers = itertools.count(1)
    with contextmanager(feature.prepare)(Setup(**job["setup"])) as call:
        call(next(numbers))
        print(platform.python_version(), flush=True)
        for _ in sys.stdin:
            print(seconds_a_call(call, numbers), flush=True)


if __name__ == "__main__":
    main()
