"""Runs a model on some text, to see which of its weights' errors matter."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from surefoot.convert.formats import SEARCHED_FORMATS
from surefoot.convert.imatrix import is_imatrix, read_imatrix
from surefoot.convert.importance import Calibration
from surefoot.errors import InvalidArgumentError
from surefoot.model.model import Model
from surefoot.model.options.load import LoadOptions
from surefoot.model.quality.passages import PASSAGE_TOKENS, passages_in_file, written_passages
from surefoot.model.quality.running import running
from surefoot.model.quality.sensitivity import sensitivities
from surefoot.native.context import Output, Row
from surefoot.native.model_file import ModelFile
from surefoot.native.moments import Moments
from surefoot.store.converting import Calibrator
from surefoot.store.entry import Entry
from surefoot.store.sources import expanded
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import shielded
from surefoot.util.progress import Advance, progress_bar, unwatched
from surefoot.util.text_files import StrPath

# Inputs' products are summed within spans of this many columns. Longer ones gain little more, and
# memory and time grow with the span.
_SPAN = 1024
_STEP_ROWS = 128  # Each has its logits.
_MOST_SKIPPED = 64  # Passages of a text that are read, for each one that is used.


def calibration_on(
    source: StrPath | None, tokens: int, *, progress: bool = True
) -> Calibration | Calibrator:
    """For `convert_model`. `source` is a text or an imatrix, and without it the model writes."""
    text = None if source is None else expanded(source)
    if text is not None and not text.is_file():
        raise InvalidArgumentError(f"Cannot calibrate on {text}: it is no file")
    if text is not None and is_imatrix(text):
        return read_imatrix(text)

    def calibrate(model: Path, weight_format: str) -> Calibration:
        if text is None:
            sequences = written_text(model, tokens, progress=progress)
        else:
            sequences = _read_text(model, text, tokens)
        with progress_bar("Calibrating", sum(map(len, sequences)), progress) as advance:
            found = measure(model, sequences, advance)
        if weight_format not in SEARCHED_FORMATS:  # The flat types are chosen for their kernels.
            return found
        return replace(found, sensitivities=sensitivities(model, sequences, found, progress))

    return calibrate


def written_text(path: Path, tokens: int, *, progress: bool) -> list[list[int]]:
    options = LoadOptions(speculate=False, vision=False)
    with closing(Model.of(Entry(str(path), path), options)) as model:
        if not (model.context.is_causal and model.context.has_logits):
            raise InvalidArgumentError(
                "This model cannot write a text to calibrate on; name a file of yours"
            )
        with progress_bar("Writing text", tokens, progress) as advance:
            passages = written_passages(model, tokens, for_calibration=True, advance=advance)
    return [passage.tokens for passage in passages]


def _read_text(model: Path, text: Path, tokens: int) -> list[list[int]]:
    """Passages from all through the text, since a long one is often sorted by subject."""
    with closing(ModelFile(model)) as file:
        tokenizer, context = Tokenizer(file), file.setting("context_length")
    length = min(PASSAGE_TOKENS, tokens, context if isinstance(context, int) else tokens)
    wanted = -(-tokens // length)
    passages = passages_in_file(tokenizer, text, length)
    read = [each.tokens for each in itertools.islice(passages, _MOST_SKIPPED * wanted)]
    return [read[n * len(read) // min(wanted, len(read))] for n in range(min(wanted, len(read)))]


def measure(
    path: Path, sequences: Sequence[list[int]], advance: Advance = unwatched
) -> Calibration:
    with closing(ModelFile(path)) as file, running(file, sequences) as context:
        tensors, moments = file.tensors(), Moments(file, _SPAN)
        output = Output.LOGITS if context.has_logits else Output.HIDDEN
        for tokens in sequences:
            sequence = context.create_sequence()
            rows: list[Row] = [(sequence, token, at, output) for at, token in enumerate(tokens)]
            step = _STEP_ROWS if context.is_causal else len(rows)
            for start in range(0, len(rows), step):
                shielded(partial(context.decode, rows[start : start + step], moments=moments))
                advance(min(step, len(rows) - start))
            context.free_sequence(sequence)
    return Calibration(str(path), {t.name: sums for t in tensors if (sums := moments.of(t))})
