"""Runs Surefoot and llama-cpp-python in turns on the same files, and prints Markdown tables.

Exits with 1 if Surefoot is slower in any case, or exceeds its memory bound.
"""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from models import model_file
from surefoot.native.system import system_info

DEFAULT_CASES = ["135m:Q8_0:256", "1b:Q4_K_M:256"]
GENERATED_TOKENS = 48
MEGABYTE = 10**6
MEMORY_ALLOWANCE = 200 * MEGABYTE  # Beyond the file and the KV cache in use.

Figures = dict[str, float]


@dataclass(frozen=True)
class Result:
    case: str
    file_bytes: int
    ours: Figures
    peer: Figures

    def ratio(self, phase: str) -> float:
        return self.ours[phase] / self.peer[phase]

    @property
    def memory_bound(self) -> float:
        return self.file_bytes + self.ours["cache_bytes"] + MEMORY_ALLOWANCE

    @property
    def holds(self) -> bool:
        is_level = min(self.ratio("prompt"), self.ratio("generation")) >= 1
        return is_level and self.ours["peak_bytes"] <= self.memory_bound


def measure(python: str, engine: str, *arguments: object) -> Figures:
    command = [python, Path(__file__).with_name("measure.py"), engine, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def summarize(runs: list[Figures]) -> Figures:
    """The best times, since a noisy neighbour only ever slows a run, and the worst memory."""
    return {
        name: (min if name == "load_seconds" else max)(run[name] for run in runs)
        for name in runs[0]
    }


def run_case(case: str, options: argparse.Namespace) -> Result:
    name, quantization, prompt_length = case.split(":")
    path = model_file(name, quantization, options.models, options.llama_quantize)
    arguments = (path, prompt_length, GENERATED_TOKENS, options.threads)
    ours, peer = [], []
    for run in range(options.runs):
        print(f"{case}: run {run + 1} of {options.runs}", file=sys.stderr)
        ours.append(measure(sys.executable, "surefoot", *arguments))
        peer.append(measure(options.peer_python, "llama_cpp", *arguments))
    return Result(case, path.stat().st_size, summarize(ours), summarize(peer))


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def speed_row(result: Result) -> list[str]:
    cells = [result.case]
    for phase in ("prompt", "generation"):
        cells += [f"{result.ours[phase]:.1f} / {result.peer[phase]:.1f}"]
        cells += [f"{result.ratio(phase):.2f}x"]
    return cells


def cost_row(result: Result) -> list[str]:
    ours, peer = result.ours, result.peer
    return [
        result.case,
        f"{ours['peak_bytes'] / MEGABYTE:.0f} / {peer['peak_bytes'] / MEGABYTE:.0f}",
        f"{result.memory_bound / MEGABYTE:.0f}",
        f"{ours['load_seconds']:.2f} / {peer['load_seconds']:.2f}",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=DEFAULT_CASES, help="MODEL:FORMAT:PROMPT_TOKENS"
    )
    parser.add_argument("--runs", type=int, default=6)
    parser.add_argument("--threads", type=int, default=system_info().usable_cores)
    parser.add_argument("--models", type=Path, default=Path("build/benchmark-models"))
    for flag in ("peer-python", "llama-quantize"):
        default = os.environ.get("SUREFOOT_" + flag.upper().replace("-", "_"))
        parser.add_argument(f"--{flag}", default=default, required=default is None)
    options = parser.parse_args()

    results = [run_case(case, options) for case in options.cases]
    print(f"Surefoot / llama-cpp-python, {options.threads} threads, best of {options.runs}\n")
    print_table(
        ["Case", "Prompt, tokens/s", "Ratio", "Generation, tokens/s", "Ratio"],
        [speed_row(result) for result in results],
    )
    print_table(
        ["Case", "Peak memory, MB", "Our bound, MB", "Import and load, s"],
        [cost_row(result) for result in results],
    )
    return 0 if all(result.holds for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
