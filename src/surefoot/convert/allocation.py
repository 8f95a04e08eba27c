"""Spends a mix's bytes on the tensors whose errors were measured to matter most."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from surefoot.convert.encoding import encoded_size, float_slices
from surefoot.convert.importance import Calibration
from surefoot.convert.layout import OutputTensor
from surefoot.convert.mixes import finer_types
from surefoot.convert.rounding import errors_in, typical_errors
from surefoot.convert.tensors import Floats, Tensor, picked_runs
from surefoot.native.quantizer import Importance

_SAMPLED_RUNS, _RUN_ROWS = 8, 16
_PEAK = 10  # The largest square in a block of ordinary inputs, over their mean.


@dataclass(frozen=True)
class _Choice:
    """One type for all of a group's tensors."""

    kind: GGMLQuantizationType
    size: int
    loss: float


def reallocated(
    tensors: Sequence[OutputTensor],
    usual: Sequence[GGMLQuantizationType],
    weight_format: str,
    calibration: Calibration,
) -> list[GGMLQuantizationType]:
    """Takes no more bytes than the `usual` types, and none is coarser than the format's own."""
    kinds = {tensor.name: kind for tensor, kind in zip(tensors, usual, strict=True)}
    named = {tensor.name: tensor for tensor in tensors}
    choices: dict[tuple[str, ...], list[_Choice]] = {}
    budget, usual_loss = 0, 0.0
    for names, sensitivity in calibration.sensitivities.items():
        group = [named[name] for name in names if name in named]
        if len(group) < len(names) or len(types := {kinds[name] for name in names}) > 1:
            continue
        options = _choices(group, weight_format, sensitivity, calibration)
        if own := next((each for each in options if each.kind in types), None):
            choices[names] = options
            budget, usual_loss = budget + own.size, usual_loss + own.loss
    chosen = _best_within(choices, budget)
    if sum(each.loss for each in chosen.values()) < usual_loss:
        kinds |= {name: each.kind for names, each in chosen.items() for name in names}
    return list(kinds.values())


def _choices(
    group: Sequence[OutputTensor], weight_format: str, sensitivity: float, calibration: Calibration
) -> list[_Choice]:
    """The format's own type first. Losses are in proportion to errors, on a sample of rows."""
    offered = [finer_types(tensor, weight_format) for tensor in group]
    shared = [kind for kind in offered[0] if all(kind in kinds for kinds in offered)]
    samples = [_sample(tensor, calibration) for tensor in group] if shared else []
    typical = sum(
        _weighted((errors for _, errors in typical_errors(rows, inputs)), inputs)
        for rows, inputs in samples
    )

    def choice(kind: GGMLQuantizationType) -> _Choice:
        size = sum(encoded_size(tensor.values.shape, kind) for tensor in group)
        error = sum(
            _weighted(errors_in(rows, kind, inputs), inputs) + _inputs_error(rows, kind, inputs)
            for rows, inputs in samples
        )
        return _Choice(kind, size, sensitivity * error / typical if typical else 0)

    return [choice(kind) for kind in shared]


def _sample(tensor: OutputTensor, calibration: Calibration) -> tuple[Tensor, Importance]:
    width = tensor.values.shape[-1]
    squares = calibration.sums[tensor.name].squares.reshape(-1, width).sum(0)
    rows = picked_runs(tensor.values, _SAMPLED_RUNS, _RUN_ROWS)
    return rows, Importance(squares)


def _weighted(errors: Iterable[Floats], inputs: Importance) -> float:
    return sum(float(np.square(each, dtype=float).sum(0) @ inputs.squares) for each in errors)


def _inputs_error(rows: Tensor, kind: GGMLQuantizationType, inputs: Importance) -> float:
    """A CPU rounds the inputs to 8 bits, in blocks as long as the weights'. One huge input spoils
    its whole block, and only a type with shorter blocks helps."""
    squares = inputs.squares.reshape(-1, GGML_QUANT_SIZES[kind][0]).astype(float)
    largest = np.maximum(squares.max(1), _PEAK * np.median(squares, axis=1))
    noise = np.repeat(largest / 127**2 / 12, squares.shape[1])
    return _weighted(float_slices(rows), Importance(noise.astype(np.float32)))


def _best_within(
    choices: Mapping[tuple[str, ...], Sequence[_Choice]], budget: int
) -> dict[tuple[str, ...], _Choice]:
    """All start with their first, and the step that gains most for each byte is taken next."""
    chosen = {names: options[0] for names, options in choices.items()}
    left = budget - sum(each.size for each in chosen.values())
    while steps := [
        ((now.loss - other.loss) / max(other.size - now.size, 1), names, other)
        for names, now in chosen.items()
        for other in choices[names]
        if 0 <= other.size - now.size <= left and other.loss < now.loss
    ]:
        _, names, other = max(steps, key=lambda step: step[0])
        left -= other.size - chosen[names].size
        chosen[names] = other
    return chosen
