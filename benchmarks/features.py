"""Times each feature through each interface, beside llama-cpp-python, and prints the worst first.

Exits with 1 if a feature fails, or falls short of the target.
"""

import argparse
import json
import math
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from tempfile import TemporaryFile

from feature_table import FEATURES, Feature
from flags import require, shared_parser
from loading import Setup, shared_options
from models import adapter_file, file_with_tools, model_file
from report import print_table
from sides import OURS, PEER, Side, our_side, peer_side

TARGET = 1.5  # Times as fast as the peer.
CONTEXT = 2048

Seconds = dict[str, float]  # Of a call, by side.


class FeatureError(Exception):
    pass


def setup_for(feature: Feature, side: Side, options: argparse.Namespace) -> Setup:
    path = model_file(*feature.model.split(":"), options.models, options.llama_quantize)
    if feature.shows_tools:
        path = file_with_tools(path)
    keywords = shared_options(options.threads) | {"n_ctx": CONTEXT} | feature.options
    if feature.has_adapter:
        keywords["lora_path"] = str(adapter_file(path))
    if side.name == PEER:
        keywords |= feature.peer_options
    return Setup(side.package, str(path), keywords)


@contextmanager
def worker(feature: Feature, side: Side, setup: Setup) -> Iterator[Callable[[], float]]:
    """Gives a function that times a run."""

    def ask(line: str) -> str:
        print(line, file=process.stdin, flush=True)
        if not (reply := process.stdout.readline()):
            status = process.wait()
            log.seek(0)
            raise FeatureError(f"the {side.name} side ended with status {status}:\n{log.read()}")
        return reply.strip()

    command = side.command("feature_worker.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        TemporaryFile("w+") as log,
        subprocess.Popen(command, env=side.environment, stderr=log, **pipes) as process,
    ):
        version = ask(json.dumps({"feature": feature.title, "setup": asdict(setup)}))
        if version != platform.python_version():
            sys.exit(f"The peer has Python {version}, and so other texts. Build it with this one.")
        yield lambda: float(ask("run"))


def measure(feature: Feature, sides: list[Side], options: argparse.Namespace) -> Seconds:
    """The best of runs in turns, since a noisy neighbour only ever slows one."""
    with ExitStack() as stack:
        timers = {
            side.name: stack.enter_context(worker(feature, side, setup_for(feature, side, options)))
            for side in sides
            if feature.has_peer or side.name != PEER
        }
        runs = [{side: timer() for side, timer in timers.items()} for _ in range(options.runs)]
    return {side: min(run[side] for run in runs) for side in timers}


def ratio(seconds: Seconds) -> float:
    return seconds.get(PEER, math.inf) / seconds[OURS]


def cells(seconds: Seconds) -> list[str]:
    times = [duration(seconds[side]) if side in seconds else "" for side in (OURS, PEER)]
    return [*times, f"{ratio(seconds):.2f}x" if PEER in seconds else ""]


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def print_results(results: dict[str, Seconds]) -> None:
    worst_first = sorted(results.items(), key=lambda item: ratio(item[1]))
    print_table(
        ["Feature", "Surefoot", "llama-cpp-python", "Ratio"],
        [[title, *cells(seconds)] for title, seconds in worst_first],
    )


def chosen_features(names: list[str]) -> list[Feature]:
    def is_named(feature: Feature, name: str) -> bool:
        return name.lower() in feature.title.lower()

    if unknown := [name for name in names if not any(is_named(each, name) for each in FEATURES)]:
        sys.exit(f"No feature's title contains {unknown[0]!r}. --list shows them.")
    return [each for each in FEATURES if not names or any(is_named(each, name) for name in names)]


def main() -> int:
    parser = shared_parser(__doc__, runs=3)
    parser.add_argument("names", nargs="*", help="parts of titles, such as 'server:' or 'embed'")
    parser.add_argument("--list", action="store_true", help="only print the titles")
    options = parser.parse_args()
    features = chosen_features(options.names)
    if options.list:
        print(*(feature.title for feature in features), sep="\n")
        return 0
    require(parser, options, "llama-quantize", "peer-python")

    sides = [our_side(), peer_side(options.peer_python)]
    results, failed = {}, []
    for feature in features:
        try:
            results[feature.title] = seconds = measure(feature, sides, options)
        except FeatureError as error:
            failed.append(feature.title)
            print(f"{feature.title}: {error}", file=sys.stderr)
        else:
            print(feature.title, *cells(seconds), sep="  ", file=sys.stderr)
    print(f"The time of a call on {options.threads} threads, best of {options.runs}.\n")
    print_results(results)
    short = sum(ratio(seconds) < TARGET for seconds in results.values())
    print(f"Short of {TARGET:g}x: {short} of {sum(PEER in each for each in results.values())}.")
    if failed:
        print(f"Failed: {'; '.join(failed)}.")
    return 1 if short or failed else 0


if __name__ == "__main__":
    sys.exit(main())
