"""The options for loading a model, under llama-cpp-python's names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.model.options import kinds
from surefoot.model.options.declaring import Options, option
from surefoot.model.options.overrides import checked_overrides, parse_overrides
from surefoot.model.options.reply import SEED
from surefoot.util.checks import LARGEST_INT32, whole_number

# These describe the machine, and so suit any model.
LOADING = "loading the model"
_loading = partial(option, group=LOADING)
_changing = partial(option, group="changing the model")
_rope = partial(option, group="RoPE scaling, for a longer context (defaults: the model's)")
REPLYING = "replying"
_replying = partial(option, group=REPLYING)

# By llama.cpp's values.
F16, Q8_0 = 1, 8
_SCALINGS = {"model": -1, "none": 0, "linear": 1, "yarn": 2, "longrope": 3}
_POOLINGS = {"model": -1, "none": 0, "mean": 1, "cls": 2, "last": 3, "rank": 4}
_ATTENTIONS = {"model": -1, "causal": 0, "non-causal": 1}
_SPLITS = {"none": 0, "layer": 1, "row": 2, "tensor": 3}

_MOST_IMAGE_TOKENS = 16384  # The most that any family's own settings allow.

_DEVICE = re.compile(r"auto|cpu|cuda(:\d{1,4})?")


def _device(name: str, value: object) -> str:
    if not _DEVICE.fullmatch(device := str(value or "auto")):  # Some callers pass a torch.device.
        raise InvalidArgumentError(
            f"{name} must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}"
        )
    return device


def _expert_layers(name: str, value: object) -> int:
    return -1 if value is True else whole_number(name, value, -1)


def _image_tokens(name: str, value: object) -> int | None:
    """llama.cpp's default is -1."""
    return max(whole_number(name, value, -1, _MOST_IMAGE_TOKENS), 0) or None


def _cache_type(name: str, value: object) -> int:
    if (kind := whole_number(name, value, 0)) not in (F16, Q8_0):
        raise UnsupportedFeatureError(
            f"{name}={kind} is not supported: pass GGML_TYPE_F16 (1), or GGML_TYPE_Q8_0 (8) for "
            "half the memory. Fewer bits harm the answers, and more gain nothing"
        )
    return kind


def _by_adapter(each: kinds.Kind, metavar: str) -> kinds.Kind:
    def check(name: str, value: object) -> dict[str, Any]:
        if not isinstance(value, Mapping) or not all(key and isinstance(key, str) for key in value):
            raise InvalidArgumentError(f"{name} must be a dict by adapters' names, not {value!r}")
        return {key: each.check(f"{name}[{key!r}]", item) for key, item in value.items()}

    def parse(given: Any) -> dict[str, Any]:
        pairs = [str.split(text, "=", 1) for text in kinds.items(given)]
        if len(values := {name: each.read(text) for name, text in pairs}) < len(pairs):
            raise InvalidArgumentError("an adapter's name comes twice")
        return values

    return kinds.Kind(f"a list of {metavar}", check, parse, metavar=metavar, is_list=True)


def _choice(numbers: dict[str, int]) -> kinds.Kind:
    lowest, highest = min(numbers.values()), max(numbers.values())
    return kinds.named(numbers, kinds.whole(lowest, highest).check, "KIND")


def _device_named(text: str) -> str:
    """llama.cpp's names are `none` and `CUDA0`."""
    return "cpu" if text == "none" else re.sub(r"^CUDA(?=\d)", "cuda:", text)


_DEVICES = kinds.Kind(
    "auto, cpu, cuda or cuda:N",
    _device,
    _device_named,
    lambda name: bool(_DEVICE.fullmatch(name)),
    "DEVICE",
)
_GPU_LAYERS = replace(
    kinds.whole(-1, LARGEST_INT32, partial(whole_number, lowest=-LARGEST_INT32)),
    parse=lambda text: -1 if text in ("all", "auto") else int(text),
)
_CACHE_TYPE = kinds.named({"f16": F16, "q8_0": Q8_0}, _cache_type, "TYPE")
_IMAGE_TOKENS = kinds.whole(-1, _MOST_IMAGE_TOKENS, _image_tokens)
_OVERRIDES = kinds.Kind(
    "a list of KEY=TYPE:VALUE",
    lambda _, value: checked_overrides(value),
    lambda text: parse_overrides(kinds.items(text)),
    metavar="KEY=TYPE:VALUE",
    is_list=True,
)


@dataclass
class LoadOptions(Options):
    """None selects each default."""

    n_ctx: int | None = _loading(
        kinds.whole(0),
        "the context in tokens, rounded up to a multiple of 256 (default: the model's)",
        "-c --ctx-size",
    )
    n_threads: int | None = _loading(
        kinds.whole(-1, 1024), "CPU threads (default: the usable physical cores)", "-t --threads"
    )
    device: str = _loading(
        _DEVICES,
        "auto (default), cpu, cuda or cuda:N; naming cuda requires it",
        "-dev",
        default="auto",
    )
    n_gpu_layers: int | None = _loading(
        _GPU_LAYERS,
        "how many layers to put on a GPU; -1 is all",
        "-ngl --gpu-layers",
    )
    n_cpu_moe: int | None = _loading(
        kinds.whole(-1, check=_expert_layers),
        "keep the experts of the first N layers on the CPU (default: those that do not fit)",
        "-ncmoe",
    )
    main_gpu: int | None = _loading(kinds.whole(0), "the GPU to use first", "-mg")
    split_mode: int | None = _loading(_choice(_SPLITS), "none keeps to one GPU", "-sm")
    tensor_split: list[float] | None = _loading(
        kinds.NUMBERS, "each GPU's share of the layers", "-ts"
    )
    use_mmap: bool = _loading(kinds.SWITCH, default=True)
    type_k: int | None = _loading(
        _CACHE_TYPE, "of the cached keys: f16 (default) or q8_0", "-ctk --cache-type-k"
    )
    type_v: int | None = _loading(_CACHE_TYPE, "of the cached values", "-ctv --cache-type-v")
    swa_full: bool | None = _loading(
        kinds.SWITCH, "keep what has left a sliding window cached, to reuse prefixes"
    )
    vision: bool = _loading(kinds.SWITCH, aliases="--mmproj-auto", default=True)
    mmproj_offload: bool = _loading(kinds.SWITCH, default=True)
    image_min_tokens: int | None = _loading(
        _IMAGE_TOKENS, "enlarge a picture to this many tokens, if the model takes any size"
    )
    image_max_tokens: int | None = _loading(
        _IMAGE_TOKENS, "the most tokens that a picture becomes (default: the model's)"
    )

    mmproj: str | None = _changing(
        replace(kinds.NAME, metavar="FILE"),
        "the projector that lets the model see (default: the one that comes with it)",
        "-mm",
    )
    lora_path: str | None = _changing(
        replace(kinds.NAME, metavar="ADAPTER"),
        "a LoRA adapter: a GGUF file, or a PEFT folder or repository",
        "--lora",
    )
    lora_scale: float | None = _changing(kinds.NUMBER, "its strength (default: 1)")
    lora_adapters: dict[str, str] | None = _changing(
        _by_adapter(kinds.NAME, "NAME=FILE"),
        "another adapter, which is off until it is chosen; repeatable",
        "--lora-modules",
    )
    lora_scales: dict[str, float] | None = _changing(
        _by_adapter(kinds.NUMBER, "NAME=N"), "apply one of those from the start; repeatable"
    )
    kv_overrides: dict[str, Any] | None = _changing(
        _OVERRIDES,
        "replace a metadata value; TYPE is int, float, bool or str; repeatable",
        "--override-kv",
    )
    pooling_type: int | None = _changing(
        _choice(_POOLINGS), "of embeddings: mean, cls, last or rank", "--pooling"
    )
    attention_type: int | None = _changing(_choice(_ATTENTIONS), aliases="--attention")

    rope_scaling_type: int | None = _rope(
        _choice(_SCALINGS), "none, linear, yarn or longrope", "--rope-scaling"
    )
    rope_freq_scale: float | None = _rope(kinds.NON_NEGATIVE, "a context of 1/N times the length")
    rope_freq_base: float | None = _rope(kinds.NON_NEGATIVE, "RoPE's base")
    yarn_orig_ctx: int | None = _rope(kinds.whole(0, LARGEST_INT32), "the context before scaling")
    yarn_ext_factor: float | None = _rope(
        kinds.real("a number from 0 to 1, or -1", lambda value: value == -1 or 0 <= value <= 1),
        "0 scales every frequency alike, and 1 is YaRN",
    )
    yarn_attn_factor: float | None = _rope(kinds.NUMBER, "multiplies queries and keys")
    yarn_beta_fast: float | None = _rope(kinds.NUMBER, "frequencies with more turns are kept")
    yarn_beta_slow: float | None = _rope(kinds.NUMBER, "those with fewer are scaled in full")

    speculate: bool = _replying(kinds.SWITCH, default=True)
    draft_model: str | None = _replying(
        replace(kinds.NAME, metavar="MODEL"),
        "guesses tokens ahead: a smaller model of the same family, or its MTP or assistant file",
        "-md --model-draft -hfd --hf-repo-draft --spec-draft-model",
    )
    seed: int | None = _replying(SEED, "make replies repeatable (default: -1, random)", "-s")
    chat_format: str | None = _replying(
        kinds.NAME, "a template other than the model's, such as chatml"
    )
    chat_template_kwargs: dict[str, Any] | None = _replying(
        kinds.OBJECT, "variables for the chat template"
    )
    last_n_tokens_size: int | None = _replying(
        kinds.whole(-1, LARGEST_INT32),
        "how many of a reply's last tokens penalties count (default: 64)",
        "--repeat-last-n",
    )
    spm_infill: bool | None = _replying(kinds.SWITCH)
