"""Rotary position embeddings: their settings, and the order of the rows that they rotate."""

import numpy as np

from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.store.conversion.documents import Document
from surefoot.store.conversion.layout import Floats, Metadata

# Far beyond any real head, and it keeps a damaged config from sizing a huge table.
_LARGEST_HEAD = 1 << 16


def describe_rope(config: Document, head_size: int) -> tuple[Metadata, dict[str, Floats]]:
    """Return the metadata and the computed tensors."""
    if head_size % 2 or head_size > _LARGEST_HEAD:
        raise ModelFileError(f"{config.origin} gives heads of size {head_size}, unfit for RoPE")
    # transformers 5 gathers in rope_parameters what was rope_scaling and rope_theta.
    rope = config.section(
        "rope_scaling" if config.fields.get("rope_scaling") else "rope_parameters"
    )
    if rope.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1:
        raise UnsupportedModelError(f"{config.origin} sets partial_rotary_factor: not supported")
    base = rope.number("rope_theta", config.number("rope_theta", 10_000))
    metadata: Metadata = {"rope.dimension_count": head_size, "rope.freq_base": base}

    kind = rope.optional("rope_type", str) or rope.optional("type", str) or "default"
    if kind == "default":
        return metadata, {}
    if kind == "linear":
        metadata |= {"rope.scaling.type": "linear", "rope.scaling.factor": rope.number("factor")}
        return metadata, {}
    if kind == "llama3":
        return metadata, {"rope_freqs.weight": _llama3_divisors(rope, base, head_size)}
    raise UnsupportedModelError(
        f"{config.origin} asks for {kind!r} RoPE scaling; only linear and llama3 are supported"
    )


def pair_adjacent_rows(rows: Floats, head_size: int) -> Floats:
    """transformers rotates a head's row i with row i + half; GGUF rotates 2i with 2i + 1."""
    halves = rows.reshape(-1, 2, head_size // 2, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)


def _llama3_divisors(rope: Document, base: float, head_size: int) -> Floats:
    """Pairs that turned often in the original context keep their speed; slow ones are slowed."""
    few_turns, many_turns = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    frequencies = base ** (-np.arange(0, head_size, 2) / head_size)
    turns = frequencies * rope.count("original_max_position_embeddings") / (2 * np.pi)
    speeds = np.interp(turns, [few_turns, many_turns], [1 / rope.number("factor"), 1])
    return np.asarray(1 / speeds, np.float32)
