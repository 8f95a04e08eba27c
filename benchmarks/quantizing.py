"""Quantizes a model beside llama-quantize, and prints each file's size, time and KL divergence.

Both sides calibrate on one text, which the model writes. All are judged on other texts, which
people wrote. Results are kept in the folder, so a second run does only what is missing.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import gguf
import numpy as np

from flags import add_tool, require
from report import print_table
from surefoot.convert.formats import MIXED_FORMATS
from surefoot.convert.importance import Calibration
from surefoot.model.quality.calibration import measure, written_text
from surefoot.model.quality.divergence import Divergence, measured
from surefoot.model.quality.sensitivity import sensitivities
from surefoot.native.context import Context, ContextSettings, Device, Output
from surefoot.native.model_file import ModelFile
from surefoot.store import convert_model
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.atomic import scratch_beside
from texts import CODE, PROSE

PASSAGE, CONTEXT_ONLY = 256, 16  # Tokens in all, and at the start.
PEER, PEER_IMATRIX = "llama-quantize", "llama-quantize with an imatrix"
OURS, OURS_CALIBRATED = "Surefoot", "Surefoot, calibrated"


def held_out(model: Path, count: int) -> list[list[int]]:
    """Passages of a manual, of code and of a licence, in turn."""
    licence = Path(os.__file__).with_name("LICENSE.txt")
    with closing(ModelFile(model)) as file:
        tokenizer = Tokenizer(file)
    texts = [PROSE, CODE, PROSE[len(PROSE) // 2 :], licence.read_text("utf-8")]
    tokens = [list(tokenizer.stream(text, add_bos=False, special=False)) for text in texts]
    opening = [tokenizer.bos] * tokenizer.adds_bos
    starts = ((tokens[n % len(texts)], n // len(texts) * PASSAGE) for n in range(count))
    return [(opening + text[start:])[: PASSAGE + 1] for text, start in starts]


def logits_of(path: Path, passages: list[list[int]]) -> Iterator[np.ndarray]:
    settings = ContextSettings(context_length=PASSAGE, device=Device.CPU)
    with closing(ModelFile(path)) as file, closing(Context(file, settings)) as context:
        for tokens in passages:
            sequence = context.create_sequence()
            rows = [
                (sequence, token, at, Output.LOGITS if at >= CONTEXT_ONLY else Output.NONE)
                for at, token in enumerate(tokens[:-1])
            ]
            yield context.decode(rows).logits
            context.free_sequence(sequence)


def timed(action: Callable[[], object]) -> dict[str, float]:
    """CPU time counts every thread, and children."""
    cpu, wall = sum(os.times()[:4]), time.perf_counter()
    action()
    return {"cpu": sum(os.times()[:4]) - cpu, "wall": time.perf_counter() - wall}


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.folder = options.models / f"quantizing-{Path(options.model).name}"
        self.f16 = self.kept("F16.gguf", partial(self.convert, options.model, "f16"))
        self.passages = held_out(self.f16, options.passages)
        self.sums = cache(self._sums)

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (path := self.folder / name).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            make(draft := path.with_name(f"draft-{name}"))
            draft.replace(path)
        return path

    def convert(self, source: object, format: str, path: Path, **keywords: Calibration) -> None:
        convert_model(source, path, weight_format=format, progress=False, vision=False, **keywords)

    def q8(self) -> Path:
        return self.kept("Q8_0.gguf", partial(self.convert, self.f16, "q8_0"))

    def text(self) -> list[list[int]]:
        def write(path: Path) -> None:
            path.write_text(json.dumps(written_text(self.q8(), tokens, progress=False)))

        tokens = self.options.calibration_tokens
        return json.loads(self.kept(f"text-{tokens}.json", write).read_text())

    def _sums(self) -> Calibration:
        return measure(self.q8(), self.text())

    def calibration(self) -> Calibration:
        def write(path: Path) -> None:
            with scratch_beside(path) as probe:
                shutil.copyfile(self.q8(), probe)
                found = sensitivities(probe, self.text(), self.sums(), progress=False)
            path.write_text(json.dumps(list(found.items())))

        path = self.kept(f"sensitivities-{self.options.calibration_tokens}.json", write)
        found = {tuple(names): loss for names, loss in json.loads(path.read_text())}
        return replace(self.sums(), sensitivities=found)

    def imatrix(self) -> Path:
        """The squares that llama-imatrix would sum, as a test shows, without a second run."""

        def make(path: Path) -> None:
            writer = gguf.GGUFWriter(path, "imatrix")
            writer.add_type("imatrix")
            writer.add_array("imatrix.datasets", ["written by the model"])
            writer.add_uint32("imatrix.chunk_count", len(self.text()))
            writer.add_uint32("imatrix.chunk_size", max(map(len, self.text())))
            for name, (squares, counts, _) in self.sums().sums.items():
                writer.add_tensor(f"{name}.in_sum2", squares)
                writer.add_tensor(f"{name}.counts", counts[:, None])
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()

        return self.kept(f"imatrix-{self.options.calibration_tokens}.gguf", make)

    def maker(self, side: str, format: str, path: Path) -> Callable[[], object]:
        """Whatever it calibrates with is ready, so that only the quantizing is timed."""
        if side == OURS_CALIBRATED:
            return partial(self.convert, self.f16, format, path, calibration=self.calibration())
        if side == OURS:
            command = "-m", "surefoot", "convert", self.f16, "--format", format, "-o", path
            return partial(run, sys.executable, *command, "-q")
        flags = ["--imatrix", self.imatrix()] if side == PEER_IMATRIX else []
        return partial(run, self.options.llama_quantize, *flags, self.f16, path, format)

    def divergence(self, path: Path) -> Divergence:
        def save(file: Path) -> None:
            np.save(file, np.stack(list(logits_of(self.f16, self.passages))))

        reference = np.load(self.kept(f"logits-{len(self.passages)}.npy", save), mmap_mode="r")
        rows = zip(reference, logits_of(path, self.passages), self.passages, strict=True)
        return Divergence.of(
            [measured(*pair, tokens[CONTEXT_ONLY + 1 :]) for *pair, tokens in rows]
        )

    def result(self, side: str, format: str) -> dict[str, float]:
        def make(path: Path) -> None:
            seconds = timed(self.maker(side, format, model := path.with_suffix(".gguf")))
            figures = vars(self.divergence(model)) | seconds | {"bytes": model.stat().st_size}
            path.write_text(json.dumps(figures))
            model.unlink()

        sizes = f"{self.options.calibration_tokens}-{len(self.passages)}"
        name = f"result-{format}-{side.replace(' ', '-')}-{sizes}.json"
        return json.loads(self.kept(name, make).read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/benchmark-models"))
    add_tool(parser, "llama-quantize")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--formats", nargs="+", choices=MIXED_FORMATS, default=["q4_k_m"])
    parser.add_argument("--passages", type=int, choices=range(1, 49), default=8, metavar="N")
    parser.add_argument("--calibration-tokens", type=int, default=4096, help="0 for none")
    options = parser.parse_args()
    require(parser, options, "llama-quantize")
    bench, rows = Bench(options), []
    sides = [PEER, OURS, *[PEER_IMATRIX, OURS_CALIBRATED] * bool(options.calibration_tokens)]
    for format in options.formats:
        for side in sides:
            found, peer = bench.result(side, format), bench.result(PEER, format)
            rows.append(
                [
                    format.upper(),
                    side,
                    f"{found['bytes'] / 1e6:.1f}",
                    f"{found['kl_mean']:.4f} ± {found['kl_standard_error']:.4f}",
                    f"{found['kl_mean'] / peer['kl_mean']:.2f}",
                    f"{found['top_token_agreement']:.1%}",
                    f"{found['wall']:.1f} ({found['cpu']:.1f})",
                ]
            )
    headings = ["Format", "Made by", "MB", "KL", "Of llama-quantize's", "Same top token"]
    print_table([*headings, "Seconds (CPU)"], rows)


if __name__ == "__main__":
    main()
