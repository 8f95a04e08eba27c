"""Times the first token after a picture, beside llama-cpp-python on the same files.

Prints a Markdown table. Exits with 1 if a picture takes over half of the peer's time, or a case
takes more memory.
"""

import argparse
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from PIL import Image

from compare import machine, read_into_page_cache
from flags import require, shared_parser
from models import seeing_files
from report import print_table
from results import Figures
from sides import OURS, PEER, our_side, peer_side

TARGET = 2
PICTURES = {"banner": (1024, 256), "screen": (1920, 1080), "photo": (4000, 3000)}
TIMES = {
    "seconds": "A picture, s",
    "first_seconds": "The first picture, s",
    "follow_up_seconds": "A follow-up, s",
}


class Case(NamedTuple):
    model: str
    projector: str
    picture: str


CASES = [
    Case("f16", "f16", "banner"),
    Case("q8_0", "f16", "banner"),
    Case("q8_0", "q8_0", "banner"),
    Case("q8_0", "f16", "photo"),
]


def drawn(name: str, seed: int, folder: Path) -> str:
    """No two tiles are alike, since Surefoot would encode those once."""
    colours = random.Random(seed).randbytes(3 * 64 * 48)
    picture = Image.frombytes("RGB", (64, 48), colours).resize(PICTURES[name])
    picture.save(path := folder / f"{name}-{seed}.jpg", quality=90)
    return str(path)


def run_case(case: Case, pictures: list[str], options: argparse.Namespace) -> dict[str, Figures]:
    """Each side's best times, and its worst memory."""
    model, _ = seeing_files(case.model, options.models)
    _, projector = seeing_files(case.projector, options.models)
    job = {"model": str(model), "projector": str(projector), "pictures": pictures}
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


def cells(case: Case, ours: Figures, peer: Figures) -> list[str]:
    return [
        f"{case.model}, {case.projector}".upper(),
        "{} \N{MULTIPLICATION SIGN} {}".format(*PICTURES[case.picture]),
        f"{ours['tokens']} / {peer['tokens']}",
        *(f"{ours[key]:.2f} / {peer[key]:.2f} ({peer[key] / ours[key]:.2f}x)" for key in TIMES),
        f"{ours['peak_bytes'] / 1e6:.0f} / {peer['peak_bytes'] / 1e6:.0f}",
    ]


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
            pictures = [drawn(case.picture, seed, Path(folder)) for seed in (1, 2)]
            sides = run_case(case, pictures, options)
            ours, peer = sides[OURS], sides[PEER]
            falls_short |= peer["seconds"] < TARGET * ours["seconds"]
            falls_short |= peer["peak_bytes"] < ours["peak_bytes"]
            rows.append(cells(case, ours, peer))
    print(f"{options.threads} threads on {machine()}. Surefoot / the peer:\n")
    print_table(["Model, projector", "Pixels", "Tokens", *TIMES.values(), "Peak memory, MB"], rows)
    return int(falls_short)


if __name__ == "__main__":
    sys.exit(main())
