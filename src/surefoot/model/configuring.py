"""Turns the load options into the engine's settings."""

from dataclasses import replace

from surefoot.errors import InvalidArgumentError
from surefoot.model.options.load import Q8_0, LoadOptions
from surefoot.model.rope_scaling import with_rope
from surefoot.native.context import Attention, Cache, ContextSettings, Device, Weights
from surefoot.util.checks import LARGEST_INT32

_CONTEXT_MULTIPLE = 256
# The engine's default. Less would not do for Gemma 3, whose pictures have one size.
_USUAL_LONGEST_SPAN = 512

# By llama.cpp's values.
_ATTENTIONS: dict[int | None, Attention] = {0: Attention.CAUSAL, 1: Attention.BOTH_WAYS}
_SPLIT_MODE_NONE = 0


def context_settings(options: LoadOptions) -> ContextSettings:
    """Needs no file, so options that contradict each other can fail before a download."""
    least, most = options.image_min_tokens, options.image_max_tokens
    if least and most and least > most:
        raise InvalidArgumentError(
            f"image_min_tokens={least} is more than image_max_tokens={most}: swap them"
        )
    settings = ContextSettings(
        context_length=-(-(options.n_ctx or 0) // _CONTEXT_MULTIPLE) * _CONTEXT_MULTIPLE,
        threads=max(0, options.n_threads or 0),
        weights=Weights.AUTO if options.use_mmap else Weights.COPY,
        attention=_ATTENTIONS.get(options.attention_type, Attention.MODEL),
        cpu_expert_layers=_layer_count(options.n_cpu_moe),
        key_format=Cache.Q8_0 if options.type_k == Q8_0 else Cache.F16,
        value_format=Cache.Q8_0 if options.type_v == Q8_0 else Cache.F16,
        keeps_whole_windows=bool(options.swa_full),
        adapter_scale=1.0 if options.lora_scale is None else options.lora_scale,
        predicts=options.speculate and not options.draft_model,
        longest_span=wanted if (wanted := most or least or 0) > _USUAL_LONGEST_SPAN else 0,
    )
    return _with_devices(with_rope(settings, options), options)


def _with_devices(settings: ContextSettings, options: LoadOptions) -> ContextSettings:
    kind, _, index = options.device.partition(":")
    layers, shares = options.n_gpu_layers, tuple(options.tensor_split or ())
    if kind == "cuda" and layers == 0:
        raise InvalidArgumentError(
            f"device={options.device!r} requires a GPU, but n_gpu_layers=0 forbids one"
        )
    if kind == "cpu" or layers == 0:
        return replace(settings, device=Device.CPU)
    is_wanted = layers is not None or any(shares) or options.main_gpu
    mode = Device.PREFER_GPU if is_wanted else Device.AUTO
    return replace(
        settings,
        device=Device.REQUIRE_GPU if kind == "cuda" else mode,
        gpu_layers=_layer_count(layers),
        main_gpu=int(index or options.main_gpu or 0),
        # Splitting by rows is llama.cpp's tuning of the same request, so it splits by layers too.
        single_gpu=options.split_mode == _SPLIT_MODE_NONE or bool(index),
        tensor_split=shares,
    )


def _layer_count(count: int | None) -> int:
    return LARGEST_INT32 if count and count < 0 else count or 0
