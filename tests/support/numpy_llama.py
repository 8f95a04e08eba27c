"""The llama forward pass in plain float64 numpy, as an oracle for tiny models."""

from typing import NamedTuple

import numpy as np

from support.tiny_gguf import BLOCKS, FLOAT_FORMATS, TinyModel
from surefoot.model.quality.divergence import measured
from surefoot.native.system import system_info


class Result(NamedTuple):
    logits: np.ndarray
    hidden: np.ndarray


def forward(model: TinyModel, tokens: list[int], *, rounded: bool = False) -> Result:
    """`rounded` loses what any engine may lose: it keeps keys and values in F16, and rounds the
    inputs of quantized matrices to 8 bits. With BF16 instructions, those of BF16 ones are BF16."""
    shape, metadata = model.shape, model.metadata
    weights = {name: tensor.values().astype(float) for name, tensor in model.tensors.items()}
    count = len(tokens)

    def norm(x, name):
        epsilon = metadata["llama.attention.layer_norm_rms_epsilon"]
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon) * weights[f"{name}.weight"]

    def linear(x, name):
        format = model.tensors[f"{name}.weight"].format
        if rounded and format not in FLOAT_FORMATS:
            x = _round_to_8_bits(x, BLOCKS[format].size)
        elif rounded and format == "BF16" and system_info().cpu_kernels.endswith("-bf16"):
            fractions, exponents = np.frexp(x)
            x = np.ldexp(np.rint(fractions * 256) / 256, exponents)
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def heads(x, name):
        return linear(x, name).reshape(count, -1, shape.head_size).swapaxes(0, 1)

    def rope(x):
        size = metadata["llama.rope.dimension_count"]
        frequencies = metadata["llama.rope.freq_base"] ** (-np.arange(0, size, 2) / size)
        frequencies /= metadata.get("llama.rope.scaling.factor", 1)
        frequencies /= weights.get("rope_freqs.weight", 1)
        turns = np.exp(1j * np.outer(np.arange(count), frequencies))
        pairs = (x[..., 0:size:2] + 1j * x[..., 1:size:2]) * turns
        x[..., 0:size:2], x[..., 1:size:2] = pairs.real, pairs.imag
        return x

    def cached(x):
        x = x.astype(np.float16).astype(float) if rounded else x
        return np.repeat(x, shape.heads // shape.kv_heads, axis=0)

    scale = metadata.get("llama.attention.scale", shape.head_size**-0.5)
    future = np.triu(np.full((count, count), -np.inf), 1)
    x = weights["token_embd.weight"][tokens]
    for layer in range(shape.layers):
        block = f"blk.{layer}"
        h = norm(x, f"{block}.attn_norm")
        queries = rope(heads(h, f"{block}.attn_q"))
        keys = cached(rope(heads(h, f"{block}.attn_k")))
        values = cached(heads(h, f"{block}.attn_v"))
        attended = np.exp(log_softmax(queries @ keys.swapaxes(1, 2) * scale + future)) @ values
        x = x + linear(attended.swapaxes(0, 1).reshape(count, -1), f"{block}.attn_output")
        h = norm(x, f"{block}.ffn_norm")
        gate = linear(h, f"{block}.ffn_gate")
        silu = gate * (1 + np.tanh(gate / 2)) / 2  # This form cannot overflow.
        x = x + linear(silu * linear(h, f"{block}.ffn_up"), f"{block}.ffn_down")
    hidden = norm(x, "output_norm")
    return Result(linear(hidden, "token_embd" if shape.tied_output else "output"), hidden)


def assert_matches_numpy(
    actual: np.ndarray, model: TinyModel, tokens: list[int], output: str = "logits"
) -> None:
    """The error may be of the size that permitted rounding causes in this very model and text."""
    exact = getattr(forward(model, tokens), output)
    permitted = getattr(forward(model, tokens, rounded=True), output) - exact
    error = actual - exact
    assert _rms(permitted) < 0.1 * _rms(exact), "The model is too chaotic to prove anything"
    # Any engine may also add in FP32, which shows where nothing else is rounded.
    floor = np.finfo(np.float32).eps * np.sqrt(model.shape.width) * _rms(exact)
    # Two draws of the same noise differ a little in their mean, and more in their worst case.
    assert _rms(error) <= 1.3 * _rms(permitted) + floor
    assert np.abs(error).max() <= 2.5 * (np.abs(permitted).max() + floor)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(float) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def mean_kl(reference: np.ndarray, logits: np.ndarray) -> float:
    """The divergence of each row of `logits` from that of `reference`, averaged."""
    assert reference.shape == logits.shape
    exact = ((row.astype(float) for row in each) for each in (reference, logits))
    return float(measured(*exact, [0] * len(logits))["kl"].mean())


def _round_to_8_bits(x: np.ndarray, block_size: int) -> np.ndarray:
    blocks = x.reshape(-1, block_size)
    steps = np.maximum(np.abs(blocks).max(-1, keepdims=True), 1e-300) / 127
    return (np.rint(blocks / steps) * steps).reshape(x.shape)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
