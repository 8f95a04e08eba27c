"""Tiny random llama GGUF files in any mix of formats, made without torch.

    path = TinyModel("Q4_K").write(folder / "model.gguf")

To make an odd or a damaged file, change a model's `metadata` and `tensors` before writing it.
The `gguf` package is imported only where it is used, since the GPU tests must run without it.
"""

import itertools
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from support.newer_formats import DECODERS, encode_f8

FLOAT_FORMATS = ("F32", "F16", "BF16", "F8_E4M3")


class Blocks(NamedTuple):
    id: int  # GGUF's tensor type.
    size: int
    bytes: int
    scale_offset: int = 0  # Where the scale is.
    spread: float = 1.0  # The standard deviation of weights made of random bytes, at a scale of 1.


BLOCKS = {
    "F32": Blocks(0, 1, 4),
    "F16": Blocks(1, 1, 2),
    "BF16": Blocks(30, 1, 2),
    "Q8_0": Blocks(8, 32, 34, 0, 74),
    "Q4_0": Blocks(2, 32, 18, 0, 4.6),
    "Q5_0": Blocks(6, 32, 22, 0, 9.3),
    "Q4_K": Blocks(12, 256, 144, 0, 260),
    "Q5_K": Blocks(13, 256, 176, 0, 530),
    "Q6_K": Blocks(14, 256, 210, 208, 1370),
}
# The formats of most files, and of tests that are about something else.
FORMATS = tuple(BLOCKS)
BLOCKS |= {
    "Q4_1": Blocks(3, 32, 20, 0, 4.6),
    "Q5_1": Blocks(7, 32, 24, 0, 9.3),
    "Q2_K": Blocks(10, 256, 84, 80, 14),
    "Q3_K": Blocks(11, 256, 110, 108, 43),
    "IQ4_NL": Blocks(20, 32, 18, 0, 67),
    "IQ4_XS": Blocks(23, 256, 136, 0, 1250),
    "IQ3_S": Blocks(21, 256, 110, 0, 140),
    "IQ3_XXS": Blocks(18, 256, 98, 0, 143),
    "IQ2_S": Blocks(22, 256, 82, 0, 56),
    "IQ2_XS": Blocks(17, 256, 74, 0, 56),
    "IQ2_XXS": Blocks(16, 256, 66, 0, 53),
    "IQ1_M": Blocks(29, 256, 56, 48, 7.2),
    "IQ1_S": Blocks(19, 256, 50, 0, 7.2),
    "MXFP4": Blocks(39, 32, 17, 0, 2.9),
    "NVFP4": Blocks(40, 64, 36, 0, 2.9),
    "TQ2_0": Blocks(35, 256, 66, 64, 1.2),
    "TQ1_0": Blocks(34, 256, 54, 52, 0.8),
    "Q2_0": Blocks(42, 64, 18, 0, 1.2),
    "Q1_0": Blocks(41, 128, 18),
    "PQ2_0": Blocks(142, 128, 34, 0, 1.2),
    "PTQ1_0": Blocks(143, 128, 28, 26, 0.8),
    "F8_E4M3": Blocks(43, 1, 1),
}
UNSUPPORTED = {"I8": Blocks(24, 1, 1)}
ALL_FORMATS = tuple(BLOCKS)
OTHER_FORMATS = ALL_FORMATS[len(FORMATS) :]
# These formats have a second scale, for a minimum. At this multiple, weights average zero.
MIN_SCALE_RATIOS = {"Q4_K": 7.5, "Q5_K": 15.5, "Q2_K": 1.5, "Q4_1": -7.5, "Q5_1": -15.5}

# Token ids below 256 are the bytes themselves. After these come pairs of letters.
END_OF_TEXT, TURN_START, TURN_END = 256, 257, 258
_CONTROL_TEXTS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

# Spreads attention scores and logits over a few units. Uniform attention would hide RoPE faults.
_GAIN = 1.4


@dataclass(frozen=True)
class Shape:
    """The default suits every format: K formats need rows that are multiples of 256."""

    width: int = 256
    hidden: int = 256
    layers: int = 2
    heads: int = 8
    kv_heads: int = 2
    head_size: int = 32
    rope_size: int | None = None  # How much of a head RoPE turns. Default: all of it.
    vocab_size: int = 300
    context_length: int = 512
    tied_output: bool = False
    biases: bool = False


# The quickest to run, for formats with blocks of up to 32.
SMALL = Shape(width=32, hidden=64, heads=4, head_size=8)


@dataclass
class Tensor:
    format: str
    data: np.ndarray  # Bytes: [rows, bytes in a row], or one row alone for a vector.

    @classmethod
    def of(cls, values: np.ndarray, format: str = "F32") -> "Tensor":
        """The `gguf` package encodes all but the K and IQ formats."""
        floats = np.asarray(values, np.float32)
        if format == "BF16":
            encoded = (floats.view(np.uint32) >> 16).astype(np.uint16)
        elif format == "F8_E4M3":
            encoded = encode_f8(floats)
        elif format in FLOAT_FORMATS:
            encoded = floats.astype(f"f{BLOCKS[format].bytes}")
        else:
            import gguf

            encoded = gguf.quantize(floats, gguf.GGMLQuantizationType[format])
        return cls(format, encoded.view(np.uint8).copy())

    @classmethod
    def random(
        cls, rng: np.random.Generator, rows: int, columns: int, format: str, spread: float = 1.0
    ) -> "Tensor":
        """Weights of about zero mean, whose standard deviation is about `spread`."""
        if format in FLOAT_FORMATS:
            return cls.of(spread * rng.standard_normal((rows, columns)), format)
        _, block_size, block_bytes, _, unit_spread = BLOCKS[format]
        assert columns % block_size == 0, f"{format} needs rows of whole blocks of {block_size}"
        tensor = cls(
            format, rng.integers(0, 256, (rows, columns // block_size * block_bytes), "u1")
        )
        blocks = tensor._blocks()
        scales = rng.uniform(0.5, 1.5, blocks.shape[:2]) * rng.choice([-1, 1], blocks.shape[:2])
        _set_scales(format, blocks, scales * (spread / unit_spread))
        if ratio := MIN_SCALE_RATIOS.get(format):
            _set_scales(format, blocks, scales * ratio * (spread / unit_spread), which=1)
        return tensor

    def values(self) -> np.ndarray:
        """As the `gguf` package decodes them, where it can."""
        if decode := DECODERS.get(self.format):
            *rows, _ = self.data.shape
            blocks = self.data.reshape(*rows, -1, BLOCKS[self.format].bytes)
            return decode(blocks).reshape(*rows, -1)
        if self.format in ("F32", "F16"):
            return self.data.view(f"f{BLOCKS[self.format].bytes}").astype(np.float32)
        import gguf

        return gguf.dequantize(self.data, gguf.GGMLQuantizationType[self.format]).copy()

    def corrupt(self, value: float, row: int = 0, *, scale: int = 0) -> None:
        """Overwrites the last weight of a row, or in a quantized one its last block's scale.

        `scale=1` picks the scale of the minimums, in the formats that have one.
        """
        if self.format in FLOAT_FORMATS:
            encoded = Tensor.of(np.array([value]), self.format).data
            np.atleast_2d(self.data)[row, -encoded.size :] = encoded
        else:
            assert self.format != "NVFP4", "Its scales are all finite"
            _set_scales(self.format, self._blocks()[row, -1], np.array(value), scale)

    def _blocks(self) -> np.ndarray:
        """A writable view: [row, block, byte]."""
        return self.data.reshape(len(self.data), -1, BLOCKS[self.format].bytes)


def _set_scales(format: str, blocks: np.ndarray, scales: np.ndarray, which: int = 0) -> None:
    fields = blocks[..., BLOCKS[format].scale_offset + 2 * which :]
    scales = scales[..., None]
    if format == "MXFP4":  # A float's exponent alone, which is all ones for NaN.
        fields[..., :1] = (scales * 2**0.5).astype("f4").view("u4") >> 23 & 0xFF
    elif format == "NVFP4":  # Four floats of seven bits, whose mantissas stay random.
        exponents = np.clip(np.log2(abs(scales)) + 7, 0, 14).astype("u1")
        fields[..., :4] = fields[..., :4] & 7 | exponents << 3
    elif format == "IQ1_M":  # An F16, in the top nibbles of four words.
        nibbles = scales.astype("f2").view("u2") >> np.arange(0, 16, 4) & 15
        fields[..., 1::2] = fields[..., 1::2] & 15 | nibbles << 4
    else:
        fields[..., :2].view("f2")[:] = scales


class TinyModel:
    def __init__(
        self,
        format: str | Callable[[str], str] = "F32",
        shape: Shape = Shape(),
        *,
        seed: int = 0,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """`format` is that of every matrix, or a function of a matrix's name. Vectors are F32.

        `metadata` adds to or replaces the usual values, and None removes one.
        """
        format_of = format if callable(format) else lambda _: format
        self.shape = shape
        self.tensors = _random_tensors(shape, format_of, np.random.default_rng(seed))
        self.metadata = (
            _shape_metadata(shape) | _vocabulary(shape.vocab_size) | dict(metadata or {})
        )

    def write(self, path: Path) -> Path:
        return write_gguf(path, self.metadata, self.tensors)


def every_format(start: int = 0, among: Sequence[str] = FORMATS) -> Callable[[str], str]:
    """A `format` for TinyModel that gives each matrix the next format in turn."""
    formats = itertools.islice(itertools.cycle(among), start, None)
    return lambda _: next(formats)


def write_gguf(path: Path, metadata: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Path:
    """Values are typed as the `gguf` package guesses, unless given as a `gguf.GGUFValue`."""
    import gguf

    writer = gguf.GGUFWriter(path, arch="none")
    writer.kv_data[0].clear()
    for key, value in metadata.items():
        if isinstance(value, gguf.GGUFValue):
            writer.add_key_value(key, value.value, value.type, value.sub_type)
        elif type(value) is int and value >= 0:  # llama.cpp insists that counts are unsigned.
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.data_alignment = metadata.get("general.alignment") or writer.data_alignment
    for name, tensor in tensors.items():
        # It would look a type up to find the shape of unsigned bytes, and lacks the newest types.
        blocks = (BLOCKS | UNSUPPORTED)[tensor.format]
        *rows, row_bytes = tensor.data.shape
        shape = (*rows, row_bytes // blocks.bytes * blocks.size)
        writer.add_tensor(name, tensor.data.view("i1"), shape, blocks.id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _random_tensors(
    shape: Shape, format_of: Callable[[str], str], rng: np.random.Generator
) -> dict[str, Tensor]:
    tensors = {}

    def add_norm(name: str) -> None:
        tensors[f"{name}.weight"] = Tensor.of(1 + 0.25 * rng.standard_normal(shape.width))

    def add_matrix(name: str, rows: int, columns: int, bias: bool = False) -> None:
        weight = f"{name}.weight"
        spread = _GAIN / columns**0.5
        tensors[weight] = Tensor.random(rng, rows, columns, format_of(weight), spread)
        if bias:
            tensors[f"{name}.bias"] = Tensor.of(0.3 * rng.standard_normal(rows))

    query_width, kv_width = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    add_matrix("token_embd", shape.vocab_size, shape.width)
    for layer in range(shape.layers):
        add_norm(f"blk.{layer}.attn_norm")
        add_norm(f"blk.{layer}.ffn_norm")
        for name, rows, columns in [
            ("attn_q", query_width, shape.width),
            ("attn_k", kv_width, shape.width),
            ("attn_v", kv_width, shape.width),
            ("attn_output", shape.width, query_width),
            ("ffn_gate", shape.hidden, shape.width),
            ("ffn_up", shape.hidden, shape.width),
            ("ffn_down", shape.width, shape.hidden),
        ]:
            add_matrix(f"blk.{layer}.{name}", rows, columns, shape.biases)
    add_norm("output_norm")
    if not shape.tied_output:
        add_matrix("output", shape.vocab_size, shape.width)
    return tensors


def _shape_metadata(shape: Shape) -> dict[str, Any]:
    return {
        "general.architecture": "llama",
        "llama.context_length": shape.context_length,
        "llama.embedding_length": shape.width,
        "llama.feed_forward_length": shape.hidden,
        "llama.block_count": shape.layers,
        "llama.attention.head_count": shape.heads,
        "llama.attention.head_count_kv": shape.kv_heads,
        "llama.attention.key_length": shape.head_size,
        "llama.attention.value_length": shape.head_size,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": shape.rope_size or shape.head_size,
        "llama.rope.freq_base": 10000.0,
    }


def _vocabulary(size: int) -> dict[str, Any]:
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    stand_ins = map(chr, itertools.count(256))
    tokens = [chr(byte) if byte in visible else next(stand_ins) for byte in range(256)]
    pairs = list(itertools.product(string.ascii_lowercase, repeat=2))[: size - TURN_END - 1]
    tokens += _CONTROL_TEXTS + ["".join(pair) for pair in pairs]
    assert pairs, "The vocabulary is too small"
    assert len(tokens) == size, "The vocabulary is too large"
    normal, control = 1, 3
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [
            control if token in _CONTROL_TEXTS else normal for token in tokens
        ],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in pairs],
        "tokenizer.ggml.bos_token_id": END_OF_TEXT,
        "tokenizer.ggml.eos_token_id": TURN_END,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }
