"""A file that no backend could run rightly is refused, with the cause."""

import numpy as np
import pytest
from family_checks import run

from support.decoding import assert_same_bits, open_context
from support.family_files import Contents, family_contents, family_gguf
from support.hf_families import FAMILIES, cases
from support.troubleshooting import assert_documented
from surefoot.errors import (
    ContextOverflowError,
    ModelFileError,
    NumericError,
    UnsupportedModelError,
)
from surefoot.native.context import Attention

Bad, Unsupported = ModelFileError, UnsupportedModelError
HUGE = 2**31 - 1


def assert_refused(path, error, cause, **settings):
    with pytest.raises(error, match=cause) as caught:
        open_context(path, **settings)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "key", "value", "error", "cause"),
    [
        ("qwen3moe", "expert_used_count", 7, Bad, "layer 0 uses 7 of 6 experts"),
        ("qwen3moe", "expert_used_count", 0, Bad, "expert_used_count' is zero"),
        ("qwen3moe", "expert_count", HUGE, Bad, f"ffn_gate_inp.* 64 x 6, .* 64 x {HUGE}"),
        ("qwen3moe", "expert_feed_forward_length", 16, Bad, "64 x 32 x 6, .* 64 x 16 x 6"),
        ("qwen3moe", "expert_weights_norm", False, Unsupported, "do not sum to 1"),
        ("qwen3moe", "norm_top_k_prob", False, Unsupported, "do not sum to 1.*norm_top_k_prob"),
        ("qwen35", "rope.dimension_sections", [3, 3, 1, 1], Unsupported, "fourth section"),
        ("qwen3", "classifier_free_guidance", True, Unsupported, "classifier-free guidance"),
        ("llama", "swiglu_clamp", [0.0, 7.0], Unsupported, "a clamped activation"),
        ("llama", "loop.count", 2, Unsupported, "more than once"),
        ("ministral3", "rope.scaling.mscale", 0.7, Unsupported, "magnitude.*mscale"),
        ("bert-reranker", "classifier.activation", "gelu", Unsupported, "without tanh"),
        ("bert-reranker", "classifier.pooling_type", 1, Unsupported, "pools all tokens"),
        ("qwen3moe", "expert_gating_func", 2, Unsupported, "without a softmax.*gating_func"),
        ("qwen3moe", "expert_weights_scale", 2.5, Unsupported, "expert_weights_scale"),
        ("qwen2", "expert_count", 8, Unsupported, "mixture of experts"),
        ("qwen2", "attention.sliding_window", 40, Unsupported, "a sliding window"),
        ("llama", "final_logit_softcapping", 30.0, Unsupported, "capped logits"),
        ("llama", "attention.max_alibi_bias", 8.0, Unsupported, "ALiBi"),
        ("llama", "rope.scaling.type", "ntk", Unsupported, "'ntk'.*linear, longrope, none, yarn"),
        ("llama", "rope.scaling.type", "longrope", Bad, "lacks tensor 'rope_factors_long"),
        ("smollm3", "attention.rope_pattern", [True] * 4, Bad, "no count for layer 4"),
        ("gemma3", "attn_logit_softcapping", 50.0, Unsupported, "capped attention scores"),
        ("gemma3", "attention.causal", False, Unsupported, "both ways.*sliding window"),
        ("gemma3", "attention.sliding_window_pattern", [True], Bad, "no count for layer 1"),
        ("gemma2", "final_logit_softcapping", 1e-42, Bad, "the output caps its logits"),
        ("gemma2", "attn_logit_softcapping", np.inf, Bad, "attn_logit_softcapping' is inf"),
        ("gemma4", "attention.shared_kv_layers", 3, Bad, "layer 2 shares a cache that no layer"),
        ("gemma4", "attention.shared_kv_layers", HUGE, Bad, "layer 0 shares a cache"),
        ("gemma4", "attention.head_count_kv", [2, 2, 2, 1, 2], Bad, "layer 3 borrows.*differ"),
        ("gemma4", "attention.sliding_window", [40, 40, 0, 9, 0], Bad, "layer 3 borrows.*differ"),
        ("gemma4", "embedding_length_per_layer_input", 0, Unsupported, "is no part of the gemma4"),
        ("gemma4", "rope.dimension_count_swa", 64, Bad, "RoPE cannot turn 64 of a head's 32"),
        ("gpt-oss", "expert_used_count", None, Bad, "lacks 'gpt-oss.expert_used_count'"),
        ("gpt-oss", "attention.sliding_window", None, Bad, "lacks 'gpt-oss.attention.sliding"),
        ("granite", "logit_scale", 1e-42, Bad, "logit_scale' is almost zero"),
        ("qwen35", "ssm.inner_size", 191, Bad, "6 recurrent heads cannot share 191"),
        ("qwen35", "ssm.conv_kernel", HUGE, Bad, "ssm_conv1d"),
        ("qwen35", "nextn_predict_layers", 4, Bad, "none is left to run"),
        ("qwen35", "nextn_predict_layers", 1, Unsupported, "tensor 'blk.3."),
    ],
    ids=lambda value: "" if isinstance(value, type) else str(value),
)
def test_a_bad_setting(write, name, key, value, error, cause):
    assert_refused(write(family_contents(name).with_settings({key: value})), error, cause)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("xielu.alpha_n", [0.8, 0.8]),
        ("diffusion.shift_logits", True),
    ],
)
def test_a_feature_outside_the_architectures_keys(write, key, value):
    usual = family_contents("qwen3")
    path = write(Contents(usual.metadata | {key: value}, usual.tensors))
    message = assert_refused(path, Unsupported, f"'{key}'.*not supported")
    assert_documented("the model uses ..., which is not supported", message)


def test_features_that_are_off_and_keys_that_mean_nothing(write):
    off = {
        "classifier.activation": "tanh",
        "classifier.pooling_type": 2,
        "swiglu_clamp": [0.0, 0.0],
        "loop.count": 1,
        "attention.rope_pattern": [True, True],
    }
    usual = family_contents("qwen3")
    noted = Contents(usual.metadata | {"quantize.imatrix.file": "x", "acme.run": 7}, usual.tensors)
    assert_same_bits(run(write(noted.with_settings(off)), [5, 6]), run(write(usual), [5, 6]))


@pytest.mark.parametrize(
    ("name", "tensor", "values", "cause"),
    [
        ("gpt-oss", "blk.1.attn_sinks.weight", np.full(4, np.nan), "layer 1 lacks a finite.*sink"),
        ("gpt-oss", "blk.0.ffn_up_exps.bias", np.ones((96, 6)), "ffn_up_exps.bias"),
        ("gemma4", "blk.2.layer_output_scale.weight", [np.inf], "layer 2 scales its result"),
        ("gemma4", "blk.0.attn_v.weight", None, "lacks tensor 'blk.0.attn_v"),
        ("gemma4", "rope_freqs.weight", np.zeros(32), "RoPE is not finite"),
        ("gemma4-moe", "blk.0.ffn_down_exps.scale", np.full(6, np.nan), "scales.*ffn_down_exps"),
        ("qwen35", "blk.0.ssm_a", np.ones(6), "layer 0 has a recurrent state that does not decay"),
        ("mixtral", "blk.0.ffn_up_exps.weight", np.ones((4 * 96, 64)), "64 x 384, .* 64 x 96 x 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tensor(write, name, tensor, values, cause):
    assert_refused(write(family_contents(name).with_tensors({tensor: values})), Bad, cause)


@pytest.mark.parametrize(("name", "cause"), [("qwen35", "recurrent"), ("gemma4", "window")])
def test_attention_both_ways_on_request(name, cause):
    path = family_gguf(name)
    assert_refused(path, Unsupported, f"both ways.*{cause}", attention=Attention.BOTH_WAYS)


@pytest.mark.parametrize("name", cases(FAMILIES))
def test_a_tensor_left_over(write, name):
    path = write(family_contents(name).with_tensors({"blk.0.novelty.weight": np.ones(8)}))
    assert_refused(path, Unsupported, "'blk.0.novelty.weight' is no part of")


def wrong_values(value):
    if isinstance(value, list):
        return [value[:1], value[::-1], value[1:] + value[:1], [0] * len(value), [-1] * len(value)]
    if isinstance(value, float):
        return [0.0, 1.0, -1.0, 1e-44, 2e-38, 3e38, np.nan]
    return [0, 1, value - 1, value + 1, 2 * value, HUGE] if type(value) is int else []


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("qwen35moe", "gemma4") else pytest.param(name, marks=pytest.mark.full)
        for name in FAMILIES
    ],
)
def test_any_damage_is_refused_or_runs(tmp_path, name):
    contents = family_contents(name)
    changes = [
        {key: wrong}
        for key, value in contents.settings.items()
        for wrong in [None, *wrong_values(value)]
    ]
    damaged = [contents.with_settings(change) for change in changes]
    damaged += [contents.with_tensors({tensor: None}) for tensor in contents.tensors]
    refused = 0
    for each in damaged:
        try:
            assert np.isfinite(run(each.write(tmp_path / "damaged.gguf"), [5, 6, 7])).all()
        except (Bad, Unsupported, NumericError, ContextOverflowError):
            refused += 1
    assert len(damaged) / 2 < refused < len(damaged)
