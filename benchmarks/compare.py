"""Runs Surefoot, its last release and llama-cpp-python in turns on the same files.

Prints Markdown tables. Every run is saved as its case ends, for report.py and chart.py. Exits with
1 if a case falls short.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from cases import CROWDING, FAMILIES, FORK_FORMATS, NEW_FORMATS, SYNTAX, Case, chosen_cases
from ceilings import ceiling_meter
from flags import add_tool, require, shared_parser
from measure import GENERATED_TOKENS
from models import model_file
from report import print_report
from results import DEFAULT_PATH, PHASES, Results, Row
from sides import OURS, PEER, RELEASE, Side, our_side, peer_side, release_side
from surefoot.native.system import system_info
from work import work_per_token

# It ends with its parent, however that ends.
_NEIGHBOUR = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**6))"


def machine() -> str:
    names = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{names[0] if names else platform.machine()} ({system_info().cpu_kernels} kernels)"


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


def run_case(case: Case, path: Path, sides: list[Side], options: argparse.Namespace) -> Row:
    job = {
        "model": str(path),
        "threads": options.threads * (CROWDING if case.condition == "crowded" else 1),
        "prompt_tokens": case.prompt_tokens,
    }
    refused = {RELEASE: NEW_FORMATS, PEER: FORK_FORMATS}
    able = [side for side in sides if case.format not in refused.get(side.name, ())]
    able = [side for side in able if side.name != RELEASE or case.model not in FAMILIES]
    work = work_per_token(path, case.prompt_tokens, GENERATED_TOKENS)
    row = Row(str(case), path.stat().st_size, work, {side.name: [] for side in sides})
    read_into_page_cache(path)
    with busy_neighbour() if case.condition == "neighbour" else nullcontext():
        for run in range(1, options.runs + 1):
            for side in able:
                row.runs[side.name].append(figures := side.run("measure.py", job))
                speeds = ", ".join(f"{phase} {figures[phase]:.1f}" for phase in PHASES)
                start = f"start {figures['first_token_seconds']:.2f} s"
                print(f"{case}, run {run}, {side.name}: {speeds}, {start}", file=sys.stderr)
    return row


def chosen_sides(options: argparse.Namespace) -> list[Side]:
    """In the order of their turns.

    On some virtual machines, memory that was just freed is far quicker to touch than the rest. So
    ours follows the peer, which frees the least, and the peer follows those that free the most.
    """
    sides = [our_side()]
    if PEER not in options.without:
        sides.insert(0, peer_side(options.peer_python))
    if RELEASE not in options.without:
        sides.append(release_side(Path(options.released)))
    return sides


def parse_arguments() -> argparse.Namespace:
    parser = shared_parser(__doc__, runs=3)
    add_tool(parser, "released")
    parser.add_argument("cases", nargs="*", help=f"{SYNTAX} (default: every group but families)")
    parser.add_argument(
        "--without", action="append", choices=[RELEASE, PEER], default=[], help="repeatable"
    )
    parser.add_argument(
        "--results",
        type=Path,
        help=f"default: {DEFAULT_PATH}, with '-{OURS}' in its name if a side is left out",
    )
    parser.add_argument("--update", action="store_true", help="keep the results' other cases")
    options = parser.parse_args()
    tools = {PEER: "peer-python", RELEASE: "released"}
    needed = [flag for side, flag in tools.items() if side not in options.without]
    require(parser, options, "llama-quantize", *needed)
    try:
        options.cases = chosen_cases(options.cases)
    except ValueError as error:
        parser.error(str(error))
    suffix = f"-{OURS}" if options.without else ""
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
    sides, results = chosen_sides(options), starting_results(options)
    paths = {
        case: model_file(case.model, case.format, options.models, options.llama_quantize)
        for case in options.cases
    }
    with ceiling_meter(system_info().cpu_kernels, options.threads) as measure_ceilings:
        for case, path in paths.items():
            results.add(run_case(case, path, sides, options))
            # As many chances at a quiet moment as the engines have.
            results.raise_ceilings(measure_ceilings())
            results.write(options.results)
    print_report(results)
    return 1 if any(map(results.shortfalls, results.rows)) else 0


if __name__ == "__main__":
    sys.exit(main())
