"""Prints the results of compare.py as Markdown tables."""

import argparse
from dataclasses import replace
from pathlib import Path

from results import DEFAULT_PATH, Results, Row

_SPEED_HEADINGS = ["Prompt, tokens/s", "Ratio (target)", "Generation, tokens/s", "Ratio (target)"]
_PHASES = ("prompt", "generation")


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def print_report(results: Results) -> None:
    runs = sorted({len(row.our_runs) for row in results.rows})
    has_peer = any(row.peer for row in results.rows)
    print(
        f"{results.machine}, {results.threads} threads, {results.bandwidth / 1e9:.1f} GB/s of read "
        f"bandwidth. Best of {' or '.join(map(str, runs))}."
        + (" Pairs are Surefoot / llama-cpp-python.\n" if has_peer else "\n")
    )
    alone = [row for row in results.rows if not row.case.condition]
    if alone:
        print_table(
            ["Model", *_SPEED_HEADINGS, "GB/s", "Of the bandwidth"],
            [_speed_cells(row, results.bandwidth) for row in alone],
        )
        print_table(
            ["Model", "Start to first token, s", "Peak memory, MB", "File + KV cache + 200, MB"],
            [_cost_cells(row) for row in alone],
        )
    if contended := [row for row in results.rows if row.case.condition]:
        by_case = {row.case: row for row in alone}
        print_table(
            ["Model", "Prompt, tokens/s", "Speed kept", "Generation, tokens/s", "Speed kept"],
            [
                _contention_cells(row, by_case.get(replace(row.case, condition=None)))
                for row in contended
            ],
        )
    for row in results.rows:
        if shortfalls := results.shortfalls(row):
            print(f"- {row.case.title}: {'; '.join(shortfalls)}.")


def _pair(row: Row, figure: str, style: str, unit: float = 1) -> str:
    sides = [side for side in (row.ours, row.peer) if figure in side]
    return " / ".join(format(side[figure] / unit, style) for side in sides)


def _speed_pair(row: Row, phase: str) -> str:
    return _pair(row, phase, ".0f" if phase == "prompt" else ".1f")


def _speed_cells(row: Row, bandwidth: float) -> list[str]:
    cells = [row.case.title]
    for phase in _PHASES:
        ratio = row.ratio(phase)
        cells.append(_speed_pair(row, phase))
        cells.append(f"{ratio:.2f}x ({row.case.targets[phase]:g}x)" if ratio else "")
    if "generation" not in row.ours:
        return [*cells, "", ""]
    return [*cells, f"{row.read_rate / 1e9:.1f}", f"{row.read_rate / bandwidth:.0%}"]


def _cost_cells(row: Row) -> list[str]:
    return [
        row.case.title,
        _pair(row, "start_seconds", ".2f"),
        _pair(row, "peak_bytes", ".0f", 1e6),
        f"{row.memory_bound / 1e6:.0f}",
    ]


def _contention_cells(row: Row, alone: Row | None) -> list[str]:
    cells = [row.case.title]
    sides = [(row.ours, alone.ours), (row.peer, alone.peer)] if alone else []
    for phase in _PHASES:
        kept = [now[phase] / was[phase] for now, was in sides if phase in now and phase in was]
        cells += [_speed_pair(row, phase), " / ".join(f"{share:.0%}" for share in kept)]
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=DEFAULT_PATH)
    print_report(Results.read(parser.parse_args().results))
