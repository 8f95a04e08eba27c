"""Prints the results of compare.py as Markdown tables."""

import argparse
from dataclasses import replace
from pathlib import Path

from measure import START_GENERATED
from results import DEFAULT_PATH, PHASES, Resources, Results, Row
from sides import OURS, PEER, RELEASE

_SIDES = {OURS: "Surefoot", RELEASE: "its last release", PEER: "llama-cpp-python"}
_RATIO_HEADINGS = ["Over the release", "Over the peer"]


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def describe_ceilings(ceilings: Resources) -> str:
    reading = f"It reads {ceilings.read_bytes / 1e9:.1f} GB/s"
    if not ceilings.float_products:
        return f"{reading}."
    return (
        f"{reading}, and does {ceilings.int8_products / 1e9:.0f} G int8 or "
        f"{ceilings.float_products / 1e9:.0f} G FP32 multiply-adds a second."
    )


def print_report(results: Results) -> None:
    runs = sorted({len(row.runs[OURS]) for row in results.rows})
    sides = [name for side, name in _SIDES.items() if any(row.best(side) for row in results.rows)]
    print(
        f"{results.machine}, {results.threads} threads. {describe_ceilings(results.ceilings)} "
        f"Best of {' or '.join(map(str, runs))}. Figures are for {' / '.join(sides)}.\n"
    )
    alone = [row for row in results.rows if not row.case.condition]
    if alone:
        print_table(
            ["Model", "Prompt, tokens/s", *_RATIO_HEADINGS, "Of the ceiling"],
            [_speed_cells(results, row, "prompt") for row in alone],
        )
        print_table(
            ["Model", "Generation, tokens/s", *_RATIO_HEADINGS, "Of the bandwidth", "GB/s"],
            [
                [*_speed_cells(results, row, "generation"), f"{row.read_rate / 1e9:.1f}"]
                for row in alone
            ],
        )
        print_table(
            ["Model", "To the first token, s", f"To token {START_GENERATED}, s", "Peak memory, MB"],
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


def _each_side(row: Row, figure: str, style: str, unit: float = 1) -> str:
    """A dash keeps the place of a side that refuses the format."""
    bests = [row.best(side) for side in _SIDES if side in row.runs]
    return " / ".join(format(best[figure] / unit, style) if best else "-" for best in bests)


def _speeds(row: Row, phase: str) -> str:
    return _each_side(row, phase, ".0f" if phase == "prompt" else ".1f")


def _speed_cells(results: Results, row: Row, phase: str) -> list[str]:
    ratios, share = (row.ratio(phase, side) for side in (RELEASE, PEER)), results.share(row, phase)
    return [
        row.case.title,
        _speeds(row, phase),
        *(f"{ratio:.2f}x" if ratio else "" for ratio in ratios),
        f"{share:.0%}" if share else "",
    ]


def _cost_cells(row: Row) -> list[str]:
    return [
        row.case.title,
        _each_side(row, "first_token_seconds", ".2f"),
        _each_side(row, "short_reply_seconds", ".2f"),
        _each_side(row, "peak_bytes", ".0f", 1e6),
    ]


def _contention_cells(row: Row, alone: Row | None) -> list[str]:
    cells = [row.case.title]
    sides = [(row.best(side), alone.best(side)) for side in _SIDES] if alone else []
    for phase in PHASES:
        kept = [now[phase] / was[phase] for now, was in sides if now and was]
        cells += [_speeds(row, phase), " / ".join(f"{share:.0%}" for share in kept)]
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=DEFAULT_PATH)
    print_report(Results.read(parser.parse_args().results))
