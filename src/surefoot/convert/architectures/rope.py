"""Rotary position embeddings: their settings, and the order of the rows that they rotate."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from surefoot.convert.documents import Document
from surefoot.convert.layout import Metadata
from surefoot.convert.tensors import Floats, Tensor, picked_rows, swapped_order
from surefoot.errors import ModelFileError, UnsupportedModelError

# Far beyond any real head, and it keeps a damaged config from sizing a huge table.
_LARGEST_HEAD = 1 << 16
# Dividing a frequency by this stops its pair from turning.
_STILL = 1e30
_APART_FROM_SCALING = ("rope_theta", "partial_rotary_factor", "mrope_section")


@dataclass
class Rope:
    """A scaling adds to the metadata and the tensors."""

    settings: Document
    size: int  # How many of a head's values turn.
    base: float
    metadata: Metadata = field(default_factory=dict)
    tensors: dict[str, Floats] = field(default_factory=dict)

    @property
    def trained_context(self) -> int:
        key = self.settings.spelling("original_max_position_embeddings", "max_position_embeddings")
        return self.settings.count(key, least=2)

    @property
    def factor(self) -> float:
        implied = self.settings.count("max_position_embeddings") / self.trained_context
        return self.settings.number("factor", implied)


Scalings = Mapping[str, Callable[[Rope], None]]


def rope_settings(config: Document, layer_type: str | None = None) -> Document:
    """transformers 5 gathers in rope_parameters what was rope_scaling and fields beside it."""

    def section(key: str) -> dict[str, Any]:
        found = config.section(key)
        is_by_layer = {"full_attention", "sliding_attention"} & found.fields.keys()
        return (found.section(layer_type) if layer_type and is_by_layer else found).fields

    # People add rope_scaling by hand to stretch a context, also beside the newer spelling.
    fields, scaling = dict(section("rope_parameters")), section("rope_scaling")
    if scaling:
        fields = {key: fields[key] for key in fields.keys() & _APART_FROM_SCALING} | scaling
    for key in ("rope_theta", "partial_rotary_factor", "max_position_embeddings"):
        if fields.get(key) is None:
            fields[key] = config.fields.get(key)
    if trained := config.fields.get("original_max_position_embeddings"):
        fields["original_max_position_embeddings"] = trained
    return Document(config.origin, fields)


def describe_rope(settings: Document, size: int, scalings: Scalings) -> Rope:
    if size % 2 or not 0 < size <= _LARGEST_HEAD:
        raise ModelFileError(f"{settings.origin} gives heads of size {size}, unfit for RoPE")
    kind = settings.optional(settings.spelling("rope_type", "type"), str) or "default"
    if kind == "mrope":  # Qwen2-VL's word for none.
        kind = "default"
    if kind not in scalings:
        raise UnsupportedModelError(
            f"{settings.origin} asks for {kind!r} RoPE scaling; this family can have only "
            f"{', '.join(scalings)}"
        )
    rope = Rope(settings, size, settings.number("rope_theta", 10_000))
    rope.metadata = {"rope.dimension_count": size, "rope.freq_base": rope.base}
    scalings[kind](rope)
    return rope


def sections(settings: Document, usual: list[int]) -> Metadata:
    """They share the pairs out among a picture's axes. In text, all axes have the same position."""
    return {"rope.dimension_sections": [*settings.counts("mrope_section", 3, usual, least=0), 0]}


def pair_adjacent_rows(tensor: Tensor, head_size: int) -> Tensor:
    """transformers rotates a head's row i with row i + half; GGUF's Llama, 2i with 2i + 1."""
    return picked_rows(tensor, lambda row: swapped_order(row, 2, head_size // 2))


def unscaled(_: Rope) -> None:
    pass


def linear(rope: Rope) -> None:
    factor = rope.settings.number("factor")
    rope.metadata |= {"rope.scaling.type": "linear", "rope.scaling.factor": factor}


def llama3(rope: Rope) -> None:
    """Pairs that turned often in the original context keep their speed; slow ones are slowed."""
    settings = rope.settings
    few_turns, many_turns = settings.number("low_freq_factor"), settings.number("high_freq_factor")
    frequencies = rope.base ** (-np.arange(0, rope.size, 2) / rope.size)
    turns = frequencies * rope.trained_context / (2 * np.pi)
    speeds = np.interp(turns, [few_turns, many_turns], [1 / settings.number("factor"), 1])
    rope.tensors["rope_freqs.weight"] = np.asarray(1 / speeds, np.float32)


def yarn(rope: Rope, rounds_ramp: bool = True, has_log_multiplier: bool = False) -> None:
    """The flags say how readers treat the architecture."""
    settings, factor = rope.settings, rope.factor
    settings.require("truncate", rounds_ramp)
    rope.metadata |= {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": rope.trained_context,
    }
    if not rounds_ramp:
        rope.metadata["rope.scaling.yarn_truncate"] = False
    for key in ("beta_fast", "beta_slow"):
        if settings.fields.get(key):
            rope.metadata[f"rope.scaling.yarn_{key}"] = settings.number(key)

    def gain(key: str | None = None) -> float:
        return 1 + 0.1 * (settings.number(key) if key else 1) * math.log(max(factor, 1))

    wanted = assumed = gain()
    if settings.fields.get("mscale") and settings.fields.get("mscale_all_dim"):
        wanted = gain("mscale") / gain("mscale_all_dim")
        if has_log_multiplier:
            rope.metadata["rope.scaling.yarn_log_multiplier"] = settings.number("mscale_all_dim")
            assumed /= gain("mscale_all_dim")
    wanted = settings.number("attention_factor", wanted)
    if not math.isclose(wanted, assumed):
        rope.metadata["rope.scaling.attn_factor"] = wanted / assumed


def longrope(rope: Rope) -> None:
    gain = math.sqrt(1 + math.log(max(rope.factor, 1)) / math.log(rope.trained_context))
    rope.metadata["rope.scaling.attn_factor"] = rope.settings.number("attention_factor", gain)
    for length in ("long", "short"):
        divisors = rope.settings.numbers(f"{length}_factor", rope.size // 2)
        rope.tensors[f"rope_factors_{length}.weight"] = np.array(divisors, np.float32)


def proportional(rope: Rope) -> None:
    """Only the fastest pairs turn, at the speeds that they have when all do."""
    turning = int(rope.settings.number("partial_rotary_factor", 1) * rope.size // 2)
    divisors = np.full(rope.size // 2, _STILL, np.float32)
    divisors[:turning] = rope.settings.number("factor", 1)
    rope.tensors["rope_freqs.weight"] = divisors


# Dynamic scaling starts only beyond the context that the file records.
UNSCALED: Scalings = {"default": unscaled, "dynamic": unscaled}
USUAL_SCALINGS: Scalings = {**UNSCALED, "linear": linear, "yarn": yarn}
LLAMA_SCALINGS: Scalings = {**USUAL_SCALINGS, "llama3": llama3}
