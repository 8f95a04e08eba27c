"""Which type each tensor gets in a format.

A name such as Q4_K_M stands for a mix of types, which people know by its size. These are the mixes
of llama-quantize, and a test holds them against its files.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from surefoot.convert.formats import MIXED_FORMATS
from surefoot.convert.layout import OutputTensor
from surefoot.convert.tensors import Shape

# Norms, routers, convolutions, small tables, and any tower that is in the model's own file.
_DELICATE = re.compile(
    r"_norm\.weight|ffn_gate_inp\.weight|conv1d|shortconv\.conv\.|per_layer_model_proj|altup|laurel"
    r"|^(position_embd|token_types|v|a|mm)\."
)
_VALUES = re.compile(r"attn_(v|qkv|kv_b)\.weight")
_TABLES = ("token_embd.weight", "per_layer_token_embd.weight")
# Models are trained for these, so any other type would be larger and worse.
NATIVE_TYPES = (GGMLQuantizationType.MXFP4, GGMLQuantizationType.NVFP4)
_LADDER = ("q2_k", "q3_k", "q4_k", "q5_k", "q5_0", "q5_1", "q6_k", "q8_0")
# For rows that are no multiple of 256.
_IN_BLOCKS_OF_32 = {
    "q2_k": "q4_0",
    "q3_k": "q4_0",
    "iq4_xs": "iq4_nl",
    "q4_k": "q5_0",
    "q5_k": "q5_1",
    "q6_k": "q8_0",
}


@dataclass(frozen=True)
class Design:
    """What a mix depends on, beside the tensors' names and shapes."""

    layers: int
    experts: int
    queries_per_key: int
    is_70b: bool

    @staticmethod
    def of(architecture: str, setting: Callable[[str], object]) -> "Design":
        """`setting` takes a key without the architecture's prefix."""

        def count(key: str) -> int:
            value = setting(key)
            first = value[0] if isinstance(value, list) and value else value
            return first if isinstance(first, int) else 0

        layers, keys = count("block_count"), count("attention.head_count_kv")
        group = count("attention.head_count") // keys if keys else 1
        is_70b = architecture in ("llama", "qwen2") and layers == 80 and group > 1
        return Design(layers, count("expert_count"), group, is_70b)


def is_quantizable(name: str, shape: Shape) -> bool:
    return math.prod(shape[:-1]) > 1 and name.endswith("weight") and not _DELICATE.search(name)


def choose_types(
    tensors: Sequence[OutputTensor], weight_format: str, design: Design, is_calibrated: bool
) -> list[GGMLQuantizationType]:
    mix = _Mix(weight_format, design, is_calibrated, [tensor.name for tensor in tensors])
    return [_type_of(tensor, mix) for tensor in tensors]


def finer_types(tensor: OutputTensor, weight_format: str) -> list[GGMLQuantizationType]:
    """The format's own type, then the finer ones. None for a tensor that must keep its type."""
    shape, own = tensor.values.shape, _main_type(weight_format)
    if weight_format in tensor.substitutes or not is_quantizable(tensor.name, shape):
        return []
    finer = _LADDER[_LADDER.index("q4_k" if own.startswith("iq4") else own) + 1 :]
    return list(dict.fromkeys(_fitting(name, shape) for name in (own, *finer)))


def _main_type(weight_format: str) -> str:
    return re.sub(r"_[sml]$", "", weight_format)


def _type_of(tensor: OutputTensor, mix: "_Mix") -> GGMLQuantizationType:
    shape, packed = tensor.values.shape, tensor.values.packed
    if packed in NATIVE_TYPES:
        return packed
    if mix.format in tensor.substitutes:
        wanted = tensor.substitutes[mix.format]
    elif len(shape) == 1 or ".weight" not in tensor.name:
        wanted = "f32"  # Norms and biases are tiny, and readers expect them so.
    elif mix.format not in MIXED_FORMATS:
        wanted = mix.format
    elif is_quantizable(tensor.name, shape):
        wanted = mix.type_of(tensor.name)
    else:
        wanted = "f16"
    return _fitting(wanted, shape)


def _fitting(wanted: str, shape: Shape) -> GGMLQuantizationType:
    kinds = (
        GGMLQuantizationType[n.upper()] for n in (wanted, _IN_BLOCKS_OF_32.get(wanted, wanted))
    )
    fitting = (kind for kind in kinds if shape[-1] % GGML_QUANT_SIZES[kind][0] == 0)
    return next(fitting, GGMLQuantizationType.F16)


class _Mix:
    def __init__(self, format: str, design: Design, is_calibrated: bool, names: list[str]) -> None:
        self.format, self._design, self._is_calibrated = format, design, is_calibrated
        self._is_tied = "output.weight" not in names
        names = sorted(names, key=lambda name: (_layer_of(name), name))
        self._values = [name for name in names if _VALUES.search(name)]
        self._downs = [name for name in names if "ffn_down" in name and name.endswith("weight")]

    def type_of(self, name: str) -> str:
        finer: dict[str, str | bool] = {}
        if name == "output.weight" or (self._is_tied and name in _TABLES):
            return "q6_k"
        if self._design.experts == 8 and (name in self._values or "attn_k.weight" in name):
            return "q8_0"
        if name in self._values:
            finer = self._for_values(self._values.index(name))
        elif name in self._downs:
            has_experts = self._design.experts > 1
            finer = self._for_down(_layer_of(name) if has_experts else self._downs.index(name))
        elif "attn_output.weight" in name:
            finer = self._for_attention_output()
        chosen = str(finer.get(self.format) or _main_type(self.format))
        is_raised = self._design.is_70b and name in self._values and chosen in ("q3_k", "q4_k")
        return "q5_k" if is_raised else chosen

    def _for_values(self, index: int) -> dict[str, str | bool]:
        is_small = self._design.queries_per_key >= 4
        return {
            "q2_k": "q4_k" if is_small else "q3_k",
            "q3_k_m": "q5_k" if index < 2 else "q4_k",
            "q3_k_l": "q5_k",
            "q4_k_s": index < 4 and "q5_k",
            **dict.fromkeys(("q4_k_m", "q5_k_m"), _is_picked(index, len(self._values)) and "q6_k"),
            **dict.fromkeys(("iq4_xs", "iq4_nl"), is_small and "q5_k"),
        }

    def _for_down(self, index: int) -> dict[str, str | bool]:
        layers = self._design.layers
        is_early = index < layers // 8
        return {
            "q2_k": "q3_k",
            "q3_k_m": "q5_k" if index < layers // 16 else "q4_k",
            "q3_k_l": "q5_k",
            "q4_k_s": is_early and "q5_k",
            **dict.fromkeys(("q4_k_m", "q5_k_m"), _is_picked(index, layers) and "q6_k"),
            **dict.fromkeys(("iq4_xs", "iq4_nl"), is_early and not self._is_calibrated and "q5_k"),
            "q4_0": is_early and self._is_calibrated and "q4_1",
            "q5_0": is_early and self._is_calibrated and "q5_1",
        }

    def _for_attention_output(self) -> dict[str, str | bool]:
        if self._design.experts == 8:
            raised = ("q2_k", "q3_k_s", "q3_k_m", "q4_k_s", "q4_k_m", "iq4_xs", "iq4_nl")
            return dict.fromkeys(raised, "q5_k")
        return {"q2_k": "q3_k", "q3_k_m": "q4_k", "q3_k_l": "q5_k"}


def _is_picked(index: int, count: int) -> bool:
    """The first and last eighths, and every third between."""
    return not count // 8 <= index < 7 * count // 8 or (index - count // 8) % 3 == 2


def _layer_of(name: str) -> int:
    found = re.match(r"blk\.(\d+)\.", name)
    return int(found[1]) if found else -1
