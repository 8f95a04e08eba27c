"""No feature is too faint for the comparison with transformers: without it, that would fail."""

import re
from collections import defaultdict

import numpy as np
import pytest
from family_checks import TOLERANCE, distance, run

from support.family_files import family_contents
from support.hf_families import FAMILIES, cases

# What each key is when its feature is off.
SWITCHED_OFF = {
    "attention.scale": 0.0,
    "attention.sliding_window": 512,
    "attention.temperature_scale": 0.0,
    "attn_logit_softcapping": 0.0,
    "embedding_scale": 1.0,
    "expert_gating_func": 1,
    "expert_group_count": 1,
    "expert_used_count": 1,
    "expert_weights_norm": False,
    "expert_weights_scale": 1.0,
    "final_logit_softcapping": 0.0,
    "logit_scale": 1.0,
    "residual_scale": 1.0,
    "rope.freq_base": 100.0,
    "rope.freq_base_swa": 10_000.0,
    "rope.scaling.attn_factor": 1.0,
    "rope.scaling.factor": 1.0,
    "rope.scaling.yarn_log_multiplier": 0.0,
}
ROWS = [name for name, family in FAMILIES.items() if family.gives != "scores"]


def is_noticed(name, path):
    family = FAMILIES[name]
    return distance(run(path, family.tokens()), family.expected()) > 2 * TOLERANCE


@pytest.mark.parametrize("name", cases(ROWS))
def test_settings(write, name):
    contents = family_contents(name)
    own = contents.settings
    changes = [
        (key, off) for key, off in SWITCHED_OFF.items() if own.get(key) not in (None, 0, off)
    ]
    if own.get("rope.scaling.finetuned") is False:  # It has no RoPE.
        changes = [(key, off) for key, off in changes if not key.startswith("rope.")]
    if window := own.get("attention.sliding_window"):
        step = 1 if own.get("attention.causal", True) else 2  # Half lies on either side.
        changes.append(("attention.sliding_window", window + step))
    if (
        name.startswith(("qwen35", "qwen3next", "glm4")) and "lite" not in name
    ):  # The others turn whole heads, or have a tensor that says.
        changes.append(("rope.dimension_count", own["attention.key_length"]))
    if own.get("rope.scaling.type") == "yarn":
        changes.append(("rope.scaling.type", "linear"))
    paths = {change: write(contents.with_settings(dict([change]))) for change in changes}
    assert [change for change, path in paths.items() if not is_noticed(name, path)] == []


@pytest.mark.parametrize("name", cases(ROWS))
def test_norms_biases_and_scales(write, name):
    """One kind at a time, in all layers, becomes what a model without it would have."""
    contents = family_contents(name)
    kinds = defaultdict(dict)
    for tensor_name, tensor in contents.tensors.items():
        if tensor.data.ndim == 1 or tensor_name.endswith(
            (".bias", "ssm_a", "ssm_d", "norm.weight")
        ):
            neutral = {"bias": 0, "ssm_a": 0, "ssm_d": 0}.get(tensor_name.split(".")[-1], 1)
            kind = re.sub(r"blk\.\d+\.", "", tensor_name)
            kinds[kind][tensor_name] = np.full_like(tensor.values(), neutral)
    if name == "muse-glimmer":  # Its keys' norm has no weights of its own.
        del kinds["attn_k_norm.weight"]
    kinds.pop("rope_factors_short.weight", None)  # The context is long.
    paths = {kind: write(contents.with_tensors(tensors)) for kind, tensors in kinds.items()}
    assert [kind for kind, path in paths.items() if not is_noticed(name, path)] == []
