"""Measures what each matrix's rounding costs, by running the model with that error alone.

One matrix's error is far below the noise of rounding the activations. So it is magnified, and the
loss, which grows as its square, is scaled back.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from surefoot.convert.encoding import encoded_slices
from surefoot.convert.importance import Calibration
from surefoot.convert.layout import OutputTensor
from surefoot.convert.mixes import is_quantizable
from surefoot.convert.rounding import typical_errors
from surefoot.convert.tensors import Floats, from_rows, from_stored
from surefoot.convert.writer import tensor_offsets
from surefoot.errors import NumericError
from surefoot.model.quality.divergence import measured
from surefoot.model.quality.running import running
from surefoot.native.abi import Weights
from surefoot.native.context import Output, Row
from surefoot.native.model_file import ModelFile, TensorInfo
from surefoot.util.interrupts import shielded, suppress
from surefoot.util.progress import progress_bar

# Above the largest loss, it no longer grows as the square, and the next factor is tried.
_MAGNIFICATIONS, _LARGEST_LOSS = (12, 3, 1), 0.5
_EXCERPT_TOKENS, _CONTEXT_ONLY = 32, 4
_TOKENS_PER_EXCERPT = 4096  # Of the calibration's text.
_FEWEST_EXCERPTS, _MOST_EXCERPTS = 2, 16
# These pairs share a type, so that a GPU can multiply both in one launch.
_PAIRED = re.compile(r"(?<=\.)(attn_(?=[qk]\.)|ffn_(?=gate|up))(q|k|gate|up)")


def sensitivities(
    path: Path, sequences: Sequence[list[int]], calibration: Calibration, progress: bool
) -> dict[tuple[str, ...], float]:
    """`path` is a Q8_0 file of our own, which is written to meanwhile."""
    if len(excerpts := _excerpts(sequences)) < _FEWEST_EXCERPTS:
        return {}  # The usual mix is better than a guess from so little.
    with closing(ModelFile(path)) as file:
        tensors = file.tensors()
    offsets = tensor_offsets(path, tensors)
    groups = defaultdict(list)
    for each in tensors:
        if each.name in calibration.sums and _has_choices(each):
            groups[_PAIRED.sub(r"\1", each.name)].append(each)
    reference, is_logits = _outputs(path, excerpts)

    def loss(group: Sequence[TensorInfo], factor: float) -> float:
        with ExitStack() as stack:
            for each in group:
                stack.enter_context(_disturbed(path, each, offsets[each.name], calibration, factor))
            outputs, _ = _outputs(path, excerpts)
        if is_logits:
            return float(measured(reference, outputs, [0] * len(outputs))["kl"].mean())
        return float(np.mean(np.square(outputs - reference).sum(1) / np.square(reference).sum(1)))

    def scaled_back(group: Sequence[TensorInfo]) -> float:
        for factor in _MAGNIFICATIONS[:-1]:
            with suppress(NumericError):
                if (found := loss(group, factor)) <= _LARGEST_LOSS:
                    return found / factor**2
        return loss(group, _MAGNIFICATIONS[-1]) / _MAGNIFICATIONS[-1] ** 2

    measures = {}
    with progress_bar("Weighing matrices", len(groups), progress) as advance:
        for group in groups.values():
            measures[tuple(each.name for each in group)] = scaled_back(group)
            advance(1)
    return measures


def _has_choices(tensor: TensorInfo) -> bool:
    """A Q8_0 file keeps the most delicate matrices in F16."""
    is_whole = tensor.shape[0] % GGML_QUANT_SIZES[GGMLQuantizationType.Q8_0][0] == 0
    is_plain = tensor.format in ("Q8_0", "F16")
    return is_whole and is_plain and is_quantizable(tensor.name, tensor.shape[::-1])


def _excerpts(sequences: Sequence[list[int]]) -> list[list[int]]:
    """Passages' ends come first, since they are past any prompt. Each excerpt keeps its passage's
    first token, which may be a BOS."""
    total = sum(map(len, sequences))
    count = min(max(total // _TOKENS_PER_EXCERPT, _FEWEST_EXCERPTS), _MOST_EXCERPTS)
    whole = [tokens for tokens in sequences if len(tokens) >= _EXCERPT_TOKENS]
    chosen = whole[:: max(len(whole) // count, 1)][:count]
    excerpts = [
        [tokens[0], *tokens[end + 1 - _EXCERPT_TOKENS : end]]
        for back in range(count)
        for tokens in chosen
        if (end := len(tokens) - back * _EXCERPT_TOKENS) >= _EXCERPT_TOKENS
    ]
    return excerpts[:count]


def _outputs(path: Path, excerpts: Sequence[list[int]]) -> tuple[Floats, bool]:
    """Logits, or an encoder's hidden states, and whether they are the former."""
    with closing(ModelFile(path)) as file, running(file, excerpts, Weights.MAPPED) as context:
        wanted = Output.LOGITS if context.has_logits else Output.HIDDEN
        rows: list[Row] = []
        for tokens in excerpts:
            sequence = context.create_sequence()
            for at, token in enumerate(tokens):
                rows.append((sequence, token, at, wanted if at >= _CONTEXT_ONLY else Output.NONE))
        results = shielded(partial(context.decode, rows))
        return results.logits if context.has_logits else results.hidden, context.has_logits


@contextmanager
def _disturbed(
    path: Path, tensor: TensorInfo, offset: int, calibration: Calibration, factor: float
) -> Iterator[None]:
    kind = GGMLQuantizationType[tensor.format]
    with path.open("r+b") as file:
        file.seek(offset)
        stored = np.frombuffer(file.read(tensor.bytes), np.uint8)
        values = from_stored(tensor, lambda first, size: stored[first : first + size])
        importance = calibration.importance(OutputTensor(tensor.name, values))
        file.seek(offset)
        for exact, errors in typical_errors(values, importance):
            rows = from_rows(tensor.name, exact + factor * errors)
            file.writelines(part.data for part in encoded_slices(rows, kind))
        file.flush()
        try:
            yield
        finally:
            file.seek(offset)
            file.write(stored.data)
