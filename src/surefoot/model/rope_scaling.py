"""The RoPE and YaRN options, which give a model a longer context."""

import math
from collections.abc import Mapping
from dataclasses import replace

from surefoot.errors import InvalidArgumentError, ModelWarning
from surefoot.model.options.declaring import IdleOptionError
from surefoot.model.options.load import LoadOptions
from surefoot.native.context import ContextSettings, Rope
from surefoot.native.model_file import MetadataValue
from surefoot.util.warn import warn

# By llama.cpp's values.
_SCALINGS: dict[int | None, Rope] = {0: Rope.NONE, 1: Rope.LINEAR, 2: Rope.YARN, 3: Rope.LONGROPE}

# Programs pass llama-cpp-python's defaults whatever the model, so those ask for nothing.
_YARN_DEFAULTS = {"yarn_attn_factor": 1, "yarn_beta_fast": 32, "yarn_beta_slow": 1}

Metadata = Mapping[str, MetadataValue]


def with_rope(settings: ContextSettings, options: LoadOptions) -> ContextSettings:
    def yarn(name: str) -> float:
        value: float = getattr(options, name) or 0
        return 0 if value == _YARN_DEFAULTS[name] else max(value, 0)

    if (share := options.yarn_ext_factor) is not None and share > 1:
        raise InvalidArgumentError(
            f"yarn_ext_factor must be from 0 to 1, or -1 for the model's, not {share!r}"
        )
    return replace(
        settings,
        rope_freq_base=options.rope_freq_base or 0.0,
        rope_freq_scale=options.rope_freq_scale or 0.0,
        rope_scaling=_SCALINGS.get(options.rope_scaling_type, Rope.MODEL),
        yarn_ext_factor=None if share is None or share < 0 else share,
        yarn_attn_factor=yarn("yarn_attn_factor"),
        yarn_beta_fast=yarn("yarn_beta_fast"),
        yarn_beta_slow=yarn("yarn_beta_slow"),
        yarn_original_context=options.yarn_orig_ctx or 0,
    )


def check_against_model(settings: ContextSettings, metadata: Metadata) -> None:
    own_factor = _number(metadata, "rope.scaling.factor")
    own_values = {"rope_freq_base": _number(metadata, "rope.freq_base") or 1e4}
    if settings.rope_scaling == Rope.MODEL and own_factor > 1:
        own_values["rope_freq_scale"] = 1 / own_factor
    for name, own in own_values.items():
        if (value := getattr(settings, name)) and not math.isclose(value, own, rel_tol=1e-6):
            warn(
                f"{name}={value:g} overrides the model's own {own:g}, which usually harms its "
                "answers. Pass 0 to use the model's",
                ModelWarning,
            )
    _check_yarn(settings, metadata)
    needs_factor = settings.rope_scaling in (Rope.LINEAR, Rope.YARN)
    if needs_factor and not (settings.rope_freq_scale or own_factor):
        raise IdleOptionError(
            "rope_scaling_type stretches nothing, since the model names no factor: also pass "
            "rope_freq_scale, such as 0.25 for four times the context",
            "rope_scaling_type",
        )


def _check_yarn(settings: ContextSettings, metadata: Metadata) -> None:
    is_scaled = any(".rope.scaling." in key for key in metadata)
    may_be_yarn = settings.rope_scaling == Rope.YARN or (
        settings.rope_scaling == Rope.MODEL and is_scaled
    )
    if may_be_yarn or settings.yarn_ext_factor or settings.rope_scaling == Rope.LONGROPE:
        return
    if settings.yarn_beta_fast or settings.yarn_beta_slow or settings.yarn_original_context:
        raise IdleOptionError(
            "yarn_orig_ctx, yarn_beta_fast and yarn_beta_slow do nothing without YaRN: also pass "
            "rope_scaling_type=2 and rope_freq_scale",
            *("yarn_orig_ctx", "yarn_beta_fast", "yarn_beta_slow"),
        )


def reach(trained: int, settings: ContextSettings, metadata: Metadata) -> int | None:
    """The longest context that should work, given the one trained for."""
    if settings.rope_freq_base:  # Nothing tells how far another base reaches.
        return None
    own = _number(metadata, "rope.scaling.factor") or 1
    factor = 1 / settings.rope_freq_scale if settings.rope_freq_scale else own
    factor = 1 if settings.rope_scaling == Rope.NONE else factor
    original = settings.yarn_original_context or _number(
        metadata, "rope.scaling.original_context_length"
    )
    # Without an original length, the file's is taken to include the file's factor.
    length = factor * (original or _number(metadata, "context_length") / own)
    stretched = round(min(length, 2**63))  # A factor near zero can make it infinite.
    return stretched if factor < own else max(stretched, trained)


def _number(metadata: Metadata, key: str) -> float:
    value = metadata.get(f"{metadata['general.architecture']}.{key}")
    return value if isinstance(value, int | float) and 0 < value < 2**63 else 0
