"""The body of `Llama()`: checks its keywords, and turns them into the lower layers' settings."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.errors import (
    ArgumentWarning,
    InvalidArgumentError,
    ModelWarning,
    UnsupportedFeatureError,
)
from surefoot.model import arguments
from surefoot.model.devices import with_devices
from surefoot.model.loading import LoadedModel
from surefoot.model.rope_scaling import with_rope
from surefoot.native.context import Attention, Cache, ContextSettings, Weights
from surefoot.native.handles import checked_float
from surefoot.scheduler.embedding_job import Pooling
from surefoot.scheduler.speculation import Drafter, drafter_from_function
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.warn import warn

_CONTEXT_MULTIPLE = 256
_ALL_LAYERS = 2**31 - 1
_UNSPECIFIED = -1

# By llama.cpp's values.
_ATTENTION_TYPES = {_UNSPECIFIED: Attention.MODEL, 0: Attention.CAUSAL, 1: Attention.BOTH_WAYS}
_CACHE_TYPES = {1: Cache.F16, 8: Cache.Q8_0}

# These tune llama.cpp.
_IGNORED = (
    "n_batch", "n_ubatch", "n_threads_batch", "numa", "use_mlock", "offload_kqv", "flash_attn",
    "no_perf", "op_offload", "lora_base",
)  # fmt: skip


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


def rounded_context(n_ctx: int) -> int:
    return -(-n_ctx // _CONTEXT_MULTIPLE) * _CONTEXT_MULTIPLE


def checked_settings(options: Mapping[str, Any]) -> ContextSettings:
    """Before anything is downloaded or loaded."""
    arguments.refuse(rpc_servers=options.get("rpc_servers"))
    arguments.ignore(**{name: options[name] for name in _IGNORED})
    arguments.one_of("on_device_error", options["on_device_error"], "recover", "raise")
    if options["pooling_type"] is not None:
        arguments.whole_number("pooling_type", options["pooling_type"], _UNSPECIFIED, max(Pooling))
    if not (options["chat_handler"] is None or callable(options["chat_handler"])):
        raise InvalidArgumentError(
            f"chat_handler must be callable, not {options['chat_handler']!r}"
        )
    if (tokenizer := options["tokenizer"]) is not None and not hasattr(tokenizer, "detokenize"):
        raise InvalidArgumentError(
            f"tokenizer must be a BaseLlamaTokenizer, such as LlamaHFTokenizer(tokenizer), not a "
            f"{type(tokenizer).__name__}"
        )
    attention = _UNSPECIFIED if options["attention_type"] is None else options["attention_type"]
    n_ctx = arguments.whole_number("n_ctx", options["n_ctx"] or 0, 0, 2**30)
    scale = 1 if options["lora_scale"] is None else options["lora_scale"]
    settings = ContextSettings(
        context_length=rounded_context(n_ctx),
        threads=max(0, arguments.whole_number("n_threads", options["n_threads"] or 0, -1, 1024)),
        weights=Weights.AUTO if options["use_mmap"] else Weights.COPY,
        attention=_ATTENTION_TYPES[arguments.whole_number("attention_type", attention, -1, 1)],
        cpu_expert_layers=_cpu_expert_layers(options["n_cpu_moe"]),
        key_format=_cache_format("type_k", options["type_k"]),
        value_format=_cache_format("type_v", options["type_v"]),
        keeps_whole_windows=bool(options["swa_full"]),
        adapter_scale=checked_float("lora_scale", scale),
    )
    names = ("device", "n_gpu_layers", "main_gpu", "split_mode", "tensor_split")
    return with_devices(with_rope(settings, options), **{name: options[name] for name in names})


def _cpu_expert_layers(value: object) -> int:
    count = -1 if value is True else arguments.whole_number("n_cpu_moe", value or 0, -1)
    return _ALL_LAYERS if count < 0 else count


def _cache_format(name: str, value: object) -> Cache:
    if value is None:
        return Cache.F16
    if (kind := arguments.whole_number(name, value, 0)) not in _CACHE_TYPES:
        raise UnsupportedFeatureError(
            f"{name}={kind} is not supported: pass GGML_TYPE_F16 (1), or GGML_TYPE_Q8_0 (8) for "
            "half the memory. Fewer bits harm the answers, and more gain nothing"
        )
    return _CACHE_TYPES[kind]


def check_against_model(options: Mapping[str, Any], model: LoadedModel) -> None:
    if drafter(draft := options["draft_model"], model.tokenizer.size) and hasattr(draft, "_model"):
        _check_draft_vocabulary(draft._model.tokenizer, model.tokenizer)
    if draft is not None and model.runner and model.runner.scheduler.context.is_recurrent:
        warn(
            "draft_model is ignored, since this model's recurrent layers cannot take a wrong guess "
            "back",
            ArgumentWarning,
        )
    if options["pooling_type"] == Pooling.RANK and model.runner and not model.classifier:
        raise UnsupportedFeatureError(
            "pooling_type=4 asks for a reranker's score, but the model has no classifier"
        )
    if model.runner and model.reach:
        context = model.runner.scheduler.context
        if min(options["n_ctx"] or 0, context.context_length) > model.reach:
            is_own = model.reach == context.trained_context_length
            warn(
                f"n_ctx={options['n_ctx']} is more than the {model.reach} tokens that the model "
                f"{'was trained on' if is_own else 'reaches with this RoPE scaling'}; its answers "
                "will degrade beyond that",
                ModelWarning,
            )


def context_params(options: Mapping[str, Any], model: LoadedModel) -> ContextParams:
    context = model.runner.scheduler.context if model.runner else None
    threads = context.threads if context else 0
    pooling = options["pooling_type"]
    if pooling in (None, _UNSPECIFIED):
        architecture = model.metadata.get("general.architecture")
        own = model.metadata.get(f"{architecture}.pooling_type", "")
        pooling = int(own) if own in map(str, range(max(Pooling) + 1)) else Pooling.NONE
    return ContextParams(
        n_ctx=context.context_length if context else options["n_ctx"] or 0,
        n_batch=options["n_batch"],
        n_ubatch=options["n_ubatch"],
        n_threads=threads,
        n_threads_batch=threads,
        rope_freq_base=options["rope_freq_base"] or 0.0,
        rope_freq_scale=options["rope_freq_scale"] or 0.0,
        pooling_type=int(pooling),
        embeddings=bool(options["embedding"]),
        logits_all=bool(options["logits_all"]),
    )


def model_params(options: Mapping[str, Any], model: LoadedModel) -> ModelParams:
    names = ("split_mode", "main_gpu", "vocab_only", "use_mmap", "use_mlock")
    layers = model.runner.scheduler.context.gpu_layers() if model.runner else 0
    return ModelParams(layers, **{name: options[name] for name in names})


def drafter(draft_model: Any, size: int) -> Drafter | None:
    """From a `Llama` or a function, for a model with a vocabulary of `size`."""
    if draft_model is None:
        return None
    if not hasattr(draft_model, "_runner"):
        if not callable(draft_model):
            raise InvalidArgumentError(
                f"draft_model must be a Llama or a LlamaDraftModel, not {draft_model!r}"
            )
        return drafter_from_function(draft_model)
    draft = draft_model._runner.draft
    return lambda tokens, count: itertools.takewhile(size.__gt__, draft(tokens, count))


def _check_draft_vocabulary(draft: Tokenizer, own: Tokenizer) -> None:
    """One family's models may differ in their control tokens and their padding."""
    for token in range(min(draft.size, own.size)):
        pieces = draft.piece(token), own.piece(token)
        if all(pieces) and pieces[0] != pieces[1]:
            raise InvalidArgumentError(
                f"draft_model has another vocabulary: its token {token} is {pieces[0]!r}, not "
                f"{pieces[1]!r}. Choose a smaller model of the same family"
            )
