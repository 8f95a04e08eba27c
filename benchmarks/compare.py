"""Runs Surefoot and llama-cpp-python in turns on the same files, and prints Markdown tables.

Every run is saved as its case ends, for report.py and chart.py. Exits with 1 if a case falls short.
"""

import argparse
import json
import mmap
import os
import platform
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from pydoc_data.topics import topics

from cases import CROWDING, SYNTAX, Case, chosen_cases
from measure import GENERATED_TOKENS
from models import model_file
from report import print_report, print_table
from results import DEFAULT_PATH, MEMORY_ALLOWANCE, Figures, Results, Row
from surefoot.cli.bandwidth import read_bandwidth
from surefoot.cli.values import whole_number
from surefoot.native.context import ContextSettings
from surefoot.native.forecast import cache_bytes_per_token
from surefoot.native.system import system_info
from surefoot.store.opening import open_model_file
from surefoot.store.summary import weight_bytes_per_token

__all__ = ["print_table"]  # For the other benchmarks.

EMBEDDED_TEXTS = 132

# It ends with its parent, however that ends.
_NEIGHBOUR = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**6))"


def machine() -> str:
    names = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{names[0] if names else platform.machine()} ({system_info().cpu_kernels} kernels)"


def passages() -> list[str]:
    """Paragraphs of Python's manual, of the lengths that a search index holds."""
    paragraphs = {" ".join(each.split()) for text in topics.values() for each in text.split("\n\n")}
    prose = sorted(each for each in paragraphs if 100 <= len(each) <= 800 and each.endswith("."))
    return random.Random(0).sample(prose, EMBEDDED_TEXTS)


@contextmanager
def busy_neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _NEIGHBOUR, str(os.getpid())]) as process:
        try:
            yield
        finally:
            process.kill()


def read_into_page_cache(path: Path) -> None:
    """Or the side that goes first would wait for the disk."""
    buffer = bytearray(2**20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def touch_free_memory(size: int) -> None:
    """Some virtual machines give memory that was free for seconds back to their host, and then
    take up to twenty times as long to touch it. Without this, start-up would time the host."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(range(0, size, mmap.PAGESIZE)))


def bytes_read_per_token(case: Case, path: Path) -> int:
    if not case.prompt_tokens:
        return 0
    with open_model_file(path) as file:
        cache = cache_bytes_per_token(file, ContextSettings(), case.prompt_tokens, GENERATED_TOKENS)
        return weight_bytes_per_token(file) + cache


def measure(python: str, engine: str, job: dict[str, object], ready_bytes: int) -> Figures:
    if ready_bytes:
        touch_free_memory(ready_bytes)
    # All processes share the monotonic clock.
    job = job | {"engine": engine, "started": time.monotonic()}
    command = [python, Path(__file__).with_name("measure.py")]
    finished = subprocess.run(command, input=json.dumps(job), stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        sys.exit(f"{engine} failed on {job['model']}, with status {finished.returncode}")
    return json.loads(finished.stdout)


def run_case(case: Case, path: Path, options: argparse.Namespace) -> Row:
    job = {
        "model": str(path),
        "threads": options.threads * (CROWDING if case.condition == "crowded" else 1),
        "prompt_tokens": case.prompt_tokens,
        "texts": None if case.prompt_tokens else passages(),
    }
    row = Row(str(case), path.stat().st_size, bytes_read_per_token(case, path), [], [])
    read_into_page_cache(path)
    ready_bytes = 0 if options.cold_memory else 2 * row.file_bytes + MEMORY_ALLOWANCE
    with busy_neighbour() if case.condition == "neighbour" else nullcontext():
        for run in range(options.runs):
            row.our_runs.append(measure(sys.executable, "surefoot", job, ready_bytes))
            if not options.ours_only:
                row.peer_runs.append(measure(options.peer_python, "llama_cpp", job, ready_bytes))
            last = row.our_runs[-1:] + row.peer_runs[-1:]
            speeds = [
                f"{phase} {' / '.join(f'{side[phase]:.1f}' for side in last)}"
                for phase in case.targets
            ]
            print(f"{case}, run {run + 1} of {options.runs}:", *speeds, sep="  ", file=sys.stderr)
    return row


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    count = whole_number(1, 1024)
    parser.add_argument("cases", nargs="*", help=f"{SYNTAX} (default: every group)")
    parser.add_argument("--runs", type=count, default=6)
    parser.add_argument("--threads", type=count, default=system_info().usable_cores)
    parser.add_argument("--ours-only", action="store_true", help="leave llama-cpp-python out")
    parser.add_argument(
        "--cold-memory", action="store_true", help="don't touch free memory before each run"
    )
    parser.add_argument(
        "--results",
        type=Path,
        help=f"default: {DEFAULT_PATH}, with '-ours' in its name under --ours-only",
    )
    parser.add_argument("--update", action="store_true", help="keep the results' other cases")
    parser.add_argument("--models", type=Path, default=Path("build/benchmark-models"))
    parser.add_argument("--peer-python", default=os.environ.get("SUREFOOT_PEER_PYTHON"))
    parser.add_argument("--llama-quantize", default=os.environ.get("SUREFOOT_LLAMA_QUANTIZE"))
    options = parser.parse_args()
    if not options.llama_quantize or not (options.peer_python or options.ours_only):
        parser.error("give --peer-python and --llama-quantize, or run scripts/benchmark")
    try:
        options.cases = chosen_cases(options.cases)
    except ValueError as error:
        parser.error(str(error))
    suffix = "-ours" if options.ours_only else ""
    options.results = options.results or DEFAULT_PATH.with_stem(DEFAULT_PATH.stem + suffix)
    return options


def starting_results(options: argparse.Namespace) -> Results:
    fresh = Results(machine(), options.threads)
    if not (options.update and options.results.exists()):
        return fresh
    kept = Results.read(options.results)
    if (kept.machine, kept.threads) != (fresh.machine, fresh.threads):
        sys.exit(
            f"{options.results} is of {kept.threads} threads on {kept.machine}. "
            "Leave out --update, or give other --results."
        )
    return kept


def main() -> int:
    options = parse_arguments()
    results = starting_results(options)
    paths = {
        case: model_file(case.model, case.format, options.models, options.llama_quantize)
        for case in options.cases
    }
    for case, path in paths.items():
        # As many chances at a quiet moment as the engines have.
        results.bandwidth = max(results.bandwidth, read_bandwidth(options.threads))
        results.add(run_case(case, path, options))
        results.write(options.results)
    print_report(results)
    return 1 if any(map(results.shortfalls, results.rows)) else 0


if __name__ == "__main__":
    sys.exit(main())
