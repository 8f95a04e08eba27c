"""The keywords of `Llama()` that the core lacks, and llama.cpp's structures that echo them."""

import logging
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.errors import InvalidArgumentError
from surefoot.model.model import Model
from surefoot.util import checks

# These tune llama.cpp.
_IGNORED = (
    "n_batch", "n_ubatch", "n_threads_batch", "numa", "use_mlock", "offload_kqv", "flash_attn",
    "no_perf", "op_offload", "lora_base",
)  # fmt: skip

# LangChain passes these whatever the model, and beside them two keywords that only it still does.
_LANGCHAIN_DEFAULTS = {"rope_freq_base": 10000, "rope_freq_scale": 1}
_LANGCHAIN_MARKS = {"n_parts", "f16_kv"}

_logger = logging.getLogger("surefoot")


@dataclass(frozen=True)
class ContextParams:
    """The fields of llama.cpp's structure that programs read."""

    n_ctx: int
    n_batch: int
    n_ubatch: int
    n_threads: int
    n_threads_batch: int
    rope_freq_base: float
    rope_freq_scale: float
    pooling_type: int
    embeddings: bool
    logits_all: bool


@dataclass(frozen=True)
class ModelParams:
    n_gpu_layers: int
    split_mode: int
    main_gpu: int
    vocab_only: bool
    use_mmap: bool
    use_mlock: bool


def without_langchains_rope(
    given: Mapping[str, Any], unknown: Mapping[str, object]
) -> dict[str, Any]:
    """Its defaults are Llama 2's values, which would spoil nearly every later model."""
    if not unknown.keys() >= _LANGCHAIN_MARKS:
        return dict(given)
    unasked = [name for name, value in _LANGCHAIN_DEFAULTS.items() if given[name] == value]
    return {**given, **dict.fromkeys(unasked, 0.0)}


def check_own(given: Mapping[str, Any]) -> None:
    checks.refuse(rpc_servers=given.get("rpc_servers"))
    ignored = {name: given[name] for name in _IGNORED}
    _logger.debug("These settings have no counterpart in the engine, and are ignored: %s", ignored)
    if (policy := given["on_device_error"]) not in ("recover", "raise"):
        raise InvalidArgumentError(f"on_device_error must be 'recover' or 'raise', not {policy!r}")
    if not (given["chat_handler"] is None or callable(given["chat_handler"])):
        raise InvalidArgumentError(f"chat_handler must be callable, not {given['chat_handler']!r}")
    if (tokenizer := given["tokenizer"]) is not None and not hasattr(tokenizer, "detokenize"):
        raise InvalidArgumentError(
            f"tokenizer must be a BaseLlamaTokenizer, such as LlamaHFTokenizer(tokenizer), not a "
            f"{type(tokenizer).__name__}"
        )


def shows_progress(verbose: object) -> bool:
    return bool(verbose) or (sys.stderr is not None and sys.stderr.isatty())


def context_params(given: Mapping[str, Any], model: Model) -> ContextParams:
    threads = 0 if model.vocab_only else model.context.threads
    return ContextParams(
        n_ctx=given["n_ctx"] or 0 if model.vocab_only else model.context.context_length,
        n_batch=given["n_batch"],
        n_ubatch=given["n_ubatch"],
        n_threads=threads,
        n_threads_batch=threads,
        rope_freq_base=given["rope_freq_base"] or 0.0,
        rope_freq_scale=given["rope_freq_scale"] or 0.0,
        pooling_type=int(model.pooling),
        embeddings=bool(given["embedding"]) or _is_encoder(model),
        logits_all=bool(given["logits_all"]),
    )


def _is_encoder(model: Model) -> bool:
    return not (model.vocab_only or (model.context.is_causal and model.context.has_logits))


def model_params(given: Mapping[str, Any], model: Model) -> ModelParams:
    names = ("split_mode", "main_gpu", "vocab_only", "use_mmap", "use_mlock")
    layers = 0 if model.vocab_only else model.context.gpu_layers()
    return ModelParams(layers, **{name: given[name] for name in names})
