"""Times the first token after a picture, beside llama-cpp-python on the same files.

Prints a Markdown table. Exits with 1 if a case takes over half of the peer's time, or more memory.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from PIL import Image, ImageDraw

from compare import machine, read_into_page_cache
from flags import require, shared_parser
from models import seeing_files
from report import print_table
from results import Figures
from sides import OURS, PEER, our_side, peer_side

TARGET = 2
PICTURES = {"banner": (1024, 256), "screen": (1920, 1080), "photo": (4000, 3000)}
HEADINGS = ["Model, projector", "Picture", "Tokens", "First token, s", "Ratio", "Peak memory, MB"]


class Case(NamedTuple):
    model: str
    projector: str
    picture: str


CASES = [
    Case("f16", "f16", "banner"),
    Case("q8_0", "f16", "banner"),
    Case("q8_0", "q8_0", "banner"),
    Case("q8_0", "f16", "photo"),
    Case("q8_0", "q8_0", "screen"),
]


def drawn(name: str, folder: Path) -> Path:
    size = PICTURES[name]
    picture = Image.effect_mandelbrot(size, (-2, -1.2, 1, 1.2), 60).convert("RGB")
    ImageDraw.Draw(picture).text((size[0] / 8, size[1] / 4), name, "red", font_size=size[1] / 3)
    picture.save(path := folder / f"{name}.jpg", quality=90)
    return path


def run_case(case: Case, picture: Path, options: argparse.Namespace) -> dict[str, Figures]:
    """Each side's best times, and its worst memory."""
    model, _ = seeing_files(case.model, options.models)
    _, projector = seeing_files(case.projector, options.models)
    job = {"model": str(model), "projector": str(projector), "picture": str(picture)}
    runs: dict[str, list[Figures]] = {PEER: [], OURS: []}
    for path in (model, projector):
        read_into_page_cache(path)
    for _ in range(options.runs):
        for side in (peer_side(options.peer_python), our_side()):
            figures = side.run("picture_worker.py", job | {"threads": options.threads})
            runs[side.name].append(figures)
            print(f"{':'.join(case)}, {side.name}: {figures}", file=sys.stderr)
    return {
        name: {
            key: (max if key == "peak_bytes" else min)(run[key] for run in own) for key in own[0]
        }
        for name, own in runs.items()
    }


def parse_case(text: str) -> Case:
    case = Case(*text.lower().split(":"))
    if case.picture not in PICTURES:
        raise ValueError(text)
    return case


def main() -> int:
    parser = shared_parser(__doc__, runs=2)
    syntax = f"MODEL_FORMAT:PROJECTOR_FORMAT:PICTURE, with one of {', '.join(PICTURES)}"
    parser.add_argument("cases", nargs="*", type=parse_case, default=CASES, help=syntax)
    options = parser.parse_args()
    require(parser, options, "peer-python")
    rows, falls_short = [], False
    with TemporaryDirectory() as folder:
        for case in options.cases:
            sides = run_case(case, drawn(case.picture, Path(folder)), options)
            ours, peer = sides[OURS], sides[PEER]
            ratio = peer["seconds"] / ours["seconds"]
            falls_short |= ratio < TARGET or ours["peak_bytes"] > peer["peak_bytes"]
            rows.append(
                [
                    f"{case.model}, {case.projector}".upper(),
                    "{} \N{MULTIPLICATION SIGN} {}".format(*PICTURES[case.picture]),
                    f"{ours['tokens']} / {peer['tokens']}",
                    f"{ours['seconds']:.1f} / {peer['seconds']:.1f}",
                    f"{ratio:.2f}x",
                    f"{ours['peak_bytes'] / 1e6:.0f} / {peer['peak_bytes'] / 1e6:.0f}",
                    f"{ours['follow_up_seconds']:.2f} / {peer['follow_up_seconds']:.1f}",
                ]
            )
    print(f"{options.threads} threads on {machine()}. Surefoot / the peer:\n")
    print_table([*HEADINGS, "A follow-up, s"], rows)
    return int(falls_short)


if __name__ == "__main__":
    sys.exit(main())
