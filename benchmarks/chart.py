"""Draws the results of compare.py as an SVG chart of speed relative to llama-cpp-python's."""

import argparse
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path

from results import DEFAULT_PATH, Results, Row
from sides import PEER

# In pixels.
LABELS, PANEL, GAP, TOP, ROW, BAR = 240, 290, 30, 84, 28, 9
VALUE_ROOM = 48  # For the ratio, beyond the longest bar.
BLUE, GREY, INK, FAINT = "#1f6feb", "#aab2bb", "#1f2328", "#59636e"


def _text(x: float, y: float, words: str, style: str = "", colour: str = INK) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" {style}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _panel(rows: list[Row], phase: str, left: int) -> Iterator[str]:
    ratios = [row.ratio(phase, PEER) for row in rows]
    scale = (PANEL - VALUE_ROOM) / math.ceil(max(1, *ratios))
    yield _text(left, TOP - 12, phase.capitalize(), 'font-weight="bold"')
    for index, ratio in enumerate(ratios):
        y = TOP + index * ROW
        yield _box(left, y, scale * ratio, BAR + 3, BLUE)
        yield _box(left, y + BAR + 4, scale, BAR - 3, GREY)
        yield _text(left + scale * ratio + 6, y + BAR + 2, f"{ratio:.2f}x")


def draw(results: Results) -> str:
    rows = [row for row in results.rows if row.best(PEER) and not row.case.condition]
    if not rows:
        raise SystemExit("The results hold no comparison with llama-cpp-python")
    width, height = LABELS + 2 * PANEL + GAP, TOP + len(rows) * ROW + 8
    title = "Tokens a second, relative to llama-cpp-python"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" role="img">',
        f"<title>{title}</title>",
        _box(0, 0, width, height, "#ffffff"),  # So that it reads on a dark page too.
        _text(12, 24, title, 'font-size="15" font-weight="bold"'),
        _text(12, 42, f"{results.machine}, {results.threads} threads", colour=FAINT),
    ]
    for y, name, colour in [(14, "Surefoot", BLUE), (32, "llama-cpp-python", GREY)]:
        parts += [_box(width - 146, y, 18, 10, colour), _text(width - 122, y + 10, name)]
    for index, row in enumerate(rows):
        parts.append(
            _text(LABELS - 10, TOP + index * ROW + 13, row.case.title, 'text-anchor="end"')
        )
    parts += [*_panel(rows, "prompt", LABELS), *_panel(rows, "generation", LABELS + PANEL + GAP)]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=DEFAULT_PATH)
    parser.add_argument("--output", type=Path, default=Path("docs/performance.svg"))
    options = parser.parse_args()
    options.output.write_text(draw(Results.read(options.results)))
