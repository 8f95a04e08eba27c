"""What an architecture says about a model, and holding a checkpoint's tensors against it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.store.conversion.safetensors import StoredTensor

Floats = NDArray[np.float32]
Metadata = dict[str, bool | int | float | str | list[int] | list[float] | list[str]]


@dataclass(frozen=True)
class TensorRule:
    """How one GGUF tensor is made from one of the checkpoint's."""

    target: str
    source: str
    shape: tuple[int, ...]
    optional: bool = False
    fallback: str | None = None  # Another name under which the source may be stored.
    transform: Callable[[Floats], Floats] | None = None  # Keeps the shape.
    row_group: int = 1  # `transform` is given whole groups of this many rows.
    substitutes: Mapping[str, str] = field(default_factory=dict)  # For weight formats unfit for it.


@dataclass(frozen=True)
class ModelLayout:
    architecture: str
    vocab_size: int
    metadata: Metadata  # Keys lack the architecture's prefix.
    model_rules: list[TensorRule]
    block_count: int
    block_rules: list[TensorRule]  # `{}` in a name stands for the block's index.
    computed: Mapping[str, Floats] = field(default_factory=dict)
    # The name that the rules know a stored tensor by. None leaves it out on purpose.
    usual_name: Callable[[str], str | None] = str
    tokenizer_metadata: Metadata = field(default_factory=dict)  # Keys lack `tokenizer.ggml.`.


@dataclass(frozen=True)
class OutputTensor:
    name: str
    source: str
    shape: tuple[int, ...]
    read_rows: Callable[[int, int], Floats]
    row_group: int = 1
    substitutes: Mapping[str, str] = field(default_factory=dict)


def match_tensors(
    layout: ModelLayout, stored: Mapping[str, StoredTensor], origin: str
) -> list[OutputTensor]:
    """Every rule must find its tensor, and every tensor its rule."""
    tensors = [_computed_tensor(name, values) for name, values in layout.computed.items()]
    wanted = [(layout.usual_name(name), tensor) for name, tensor in stored.items()]
    by_name = {name: tensor for name, tensor in wanted if name is not None}
    for tensor in by_name.values():
        tensor.require_floats()
    for rule, block in _all_rules(layout):
        name = rule.source.format(block)
        source = by_name.get(name) or by_name.get(rule.fallback or name)
        if source is None:
            if rule.optional:
                continue
            raise ModelFileError(
                f"{origin} lacks tensor {name}, which its config.json calls for; "
                "download the whole model again"
            )
        if source.shape != rule.shape:
            raise ModelFileError(
                f"Tensor {source.name} in {origin} has shape {source.shape} where config.json "
                f"calls for {rule.shape}; take both files from the same model"
            )
        tensors.append(_converted_tensor(rule, block, source))

    unused = stored.keys() - {tensor.source for tensor in tensors}
    unknown = sorted(name for name in unused if layout.usual_name(name) is not None)
    if unknown:
        others = f" and {len(unknown) - 1} more" if len(unknown) > 1 else ""
        raise UnsupportedModelError(
            f"{origin} holds tensor {unknown[0]}{others}, unknown to the {layout.architecture} "
            "architecture as its config.json describes it; use the plain model"
        )
    return tensors


def _all_rules(layout: ModelLayout) -> Iterator[tuple[TensorRule, int | None]]:
    for rule in layout.model_rules:
        yield rule, None
    for block in range(layout.block_count):
        for rule in layout.block_rules:
            yield rule, block


def _computed_tensor(name: str, values: Floats) -> OutputTensor:
    return OutputTensor(name, name, values.shape, lambda start, stop: values[start:stop])


def _converted_tensor(rule: TensorRule, block: int | None, source: StoredTensor) -> OutputTensor:
    def read_rows(start: int, stop: int) -> Floats:
        rows = source.read_rows(start, stop)
        return rule.transform(rows) if rule.transform else rows

    name = rule.target.format(block)
    return OutputTensor(
        name, source.name, source.shape, read_rows, rule.row_group, rule.substitutes
    )
