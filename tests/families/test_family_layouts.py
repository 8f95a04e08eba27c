"""The ways in which published files of one model differ."""

import numpy as np
import pytest
from family_checks import TOLERANCE, distance, run

from support.decoding import assert_same_bits
from support.family_files import family_contents, family_gguf
from support.hf_families import FAMILIES
from support.tiny_adapter import TinyAdapter
from surefoot.errors import UnsupportedModelError
from surefoot.native.model_file import ModelFile


@pytest.fixture
def assert_alike(write):
    """That two files give the same bits for a row's prompt. The second is by default the row's."""

    def check(name, contents, other=None):
        tokens = FAMILIES[name].tokens()
        expected = run(write(other) if other else family_gguf(name), tokens)
        assert_same_bits(run(write(contents), tokens), expected)

    return check


def joined(contents, parts, whole):
    """Puts the rows of some tensors of each layer, and their biases, into one."""
    changes = {}
    for layer in range(contents.settings["block_count"]):
        for suffix, axis in (("weight", -2), ("bias", -1)):
            names = [f"blk.{layer}.{part}.{suffix}" for part in parts]
            if all(name in contents.tensors for name in names):
                values = np.concatenate([contents.values(name) for name in names], axis)
                changes |= dict.fromkeys(names) | {f"blk.{layer}.{whole}.{suffix}": values}
    assert changes
    return contents.with_tensors(changes)


def with_experts_apart(contents):
    changes = {}
    for name in (name for name in contents.tensors if "_exps" in name):
        changes[name] = None
        for expert, values in enumerate(contents.values(name)):
            changes[name.replace("_exps", f".{expert}")] = values
    return contents.with_tensors(changes)


@pytest.mark.parametrize("name", ["llama", "qwen35", "gemma4", "gpt-oss"])
def test_queries_keys_and_values_in_one_tensor(assert_alike, name):
    assert_alike(name, joined(family_contents(name), ["attn_q", "attn_k", "attn_v"], "attn_qkv"))


@pytest.mark.parametrize("name", ["qwen35moe", "gpt-oss"])
def test_gates_and_ups_of_experts_in_one_tensor(assert_alike, name):
    parts = ["ffn_gate_exps", "ffn_up_exps"]
    assert_alike(name, joined(family_contents(name), parts, "ffn_gate_up_exps"))


def with_recurrent_inputs_joined(contents):
    contents = joined(contents, ["attn_qkv", "attn_gate"], "attn_qkv_gate")
    return joined(contents, ["ssm_beta", "ssm_alpha"], "ssm_beta_alpha")


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_a_recurrent_layers_inputs_in_two_tensors(assert_alike, name):
    assert_alike(name, with_recurrent_inputs_joined(family_contents(name)))


def test_an_adapter_names_matrices_that_the_model_has_joined(write, tmp_path):
    apart = family_contents("qwen35")
    parts = ("attn_q", "attn_k", "attn_v", "attn_qkv", "attn_gate", "ssm_beta", "ssm_alpha")
    names = [name for name in apart.tensors if name.split(".")[-2] in parts]
    assert len(names) == 3 + 3 * 4
    adapter = ModelFile(TinyAdapter(apart, names).write(tmp_path / "adapter.gguf"))
    together = joined(with_recurrent_inputs_joined(apart), parts[:3], "attn_qkv")
    tokens = FAMILIES["qwen35"].tokens()
    expected = run(write(apart), tokens, adapter=adapter)
    assert_same_bits(run(write(together), tokens, adapter=adapter), expected)
    assert distance(expected, FAMILIES["qwen35"].expected()) > 0.1


def test_a_tensor_for_each_expert(assert_alike):
    assert_alike("mixtral", with_experts_apart(family_contents("mixtral")))


def test_experts_in_different_formats_are_refused(write):
    contents = with_experts_apart(family_contents("mixtral"))
    name = "blk.1.ffn_down.2.weight"
    half = contents.tensors[name].of(contents.values(name), "F16")
    with pytest.raises(UnsupportedModelError, match="layer 1 has experts that differ in format"):
        run(write(contents.with_tensors({name: half})), [1])


@pytest.mark.parametrize("name", ["gpt-oss", "qwen35moe", "phi3", "granite"])
def test_a_scale_for_each_matrix_and_expert(write, name):
    contents, rng, changes = family_contents(name), np.random.default_rng(0), {}
    for tensor_name in contents.tensors:
        values, stem = contents.values(tensor_name), tensor_name.removesuffix(".weight")
        if values.ndim > 1 and stem.startswith("blk") and not stem.endswith(("inp", "1d", "bias")):
            scales = rng.uniform(2, 9, values.shape[:-2] or 1)
            divided = (values / scales[:, None, None]).reshape(values.shape)
            changes |= {tensor_name: divided, f"{stem}.scale": scales}
            changes[f"{stem}.input_scale"] = scales
    family = FAMILIES[name]
    logits = run(write(contents.with_tensors(changes)), family.tokens())
    assert distance(logits, family.expected()) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "defaults"),
    [
        ("qwen35", {"attention.recurrent_layers": [True, True, True, False]}),
        ("qwen35", {"attention.recurrent_layers": None, "full_attention_interval": 4}),
        ("gemma3", {"attention.sliding_window_pattern": 6, "rope.freq_base_swa": 10_000.0}),
        ("gemma3", {"attention.sliding_window_pattern": [True] * 5 + [False]}),
        ("gemma3", {"attention.sliding_window": 0, "final_logit_softcapping": 0.0}),
        ("gemma2", {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}),
        ("gemma2", {"attention.sliding_window": 4096, "rope.freq_base": 10_000.0}),
        ("gpt-oss", {"rope.scaling.yarn_beta_fast": 32.0, "rope.scaling.yarn_beta_slow": 1.0}),
        ("gpt-oss", {"attention.sliding_window_pattern": 2, "rope.freq_base_swa": 172_400.0}),
        ("qwen2", {"attention.key_length": 32, "rope.dimension_count": 32}),
        ("llama", {"expert_count": 0, "expert_used_count": 0, "attention.max_alibi_bias": 0.0}),
        ("qwen3moe", {"expert_weights_scale": 1.0, "expert_gating_func": 1}),
    ],
    ids=str,
)
def test_what_holds_where_a_file_is_silent(assert_alike, name, defaults):
    contents = family_contents(name)
    silent = contents.with_settings(dict.fromkeys(defaults))
    assert_alike(name, silent, contents.with_settings(defaults))


def test_values_for_each_layer(assert_alike):
    arrays = {"attention.head_count_kv": [0, 0, 0, 2], "feed_forward_length": [96] * 4}
    assert_alike("qwen35", family_contents("qwen35").with_settings(arrays))


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("qwen35", ["v.blk.0.attn_q.weight", "mm.0.bias"]),
        ("gemma4", ["a.blk.0.ln1.weight", "blk.3.attn_k.weight", "blk.4.attn_k_norm.weight"]),
        ("gemma3", ["v.patch_embd.weight"]),
        ("mistral3", ["v.pre_ln.weight"]),
        ("qwen3", ["cls.output.weight"]),
    ],
    ids=str,
)
def test_tensors_that_are_skipped_on_purpose(assert_alike, name, tensors):
    assert_alike(name, family_contents(name).with_tensors(dict.fromkeys(tensors, np.ones(8))))


def test_blocks_for_multi_token_prediction(assert_alike):
    settings = {"block_count": 5, "nextn_predict_layers": 1}
    tensors = dict.fromkeys(["blk.4.nextn.eh_proj.weight", "blk.4.attn_q.weight"], np.ones(8))
    assert_alike("qwen35", family_contents("qwen35").with_settings(settings).with_tensors(tensors))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("gemma2", {"num_hidden_layers": 46, "query_pre_attn_scalar": 16}),
        ("gemma3", {"num_hidden_layers": 62, "query_pre_attn_scalar": 16}),
        (
            "gemma3",
            {"num_hidden_layers": 2, "layer_types": ["full_attention", "sliding_attention"]},
        ),
        ("gemma3", {"num_hidden_layers": 3}),
        ("gemma3", {"sliding_window_pattern": 1}),
        ("qwen35", {"layer_types": ["full_attention"] + ["linear_attention"] * 3}),
    ],
    ids=[
        "gemma 2 27b",
        "gemma 3 27b",
        "a window last",
        "only windows",
        "no window",
        "attention first",
    ],
)
def test_other_stacks_of_layers(tmp_path, name, config):
    family = FAMILIES[name].varied(**config)
    assert distance(run(family.gguf(tmp_path), family.tokens()), family.expected()) < TOLERANCE


def test_a_window_in_every_layer_of_llama(write):
    family = FAMILIES["mixtral"].varied(sliding_window=40)  # Its weights are the row's.
    path = write(family_contents("mixtral").with_settings({"attention.sliding_window": 40}))
    assert distance(run(path, family.tokens()), family.expected()) < TOLERANCE


def test_a_model_with_no_attention_at_all(write):
    contents, tokens = family_contents("qwen35"), FAMILIES["qwen35"].tokens()
    last = [name for name in contents.tensors if name.startswith("blk.3.")]
    shorter = contents.with_settings({"block_count": 3}).with_tensors(dict.fromkeys(last))
    silenced = contents.with_tensors({name: 0 * contents.values(name) for name in last})
    assert np.array_equal(run(write(shorter), tokens, chunk=7), run(write(silenced), tokens))


def test_granite_without_positions(assert_alike):
    contents = family_contents("granite")
    still = contents.with_tensors({"rope_freqs.weight": np.full(16, np.inf)})
    assert_alike("granite", contents.with_settings({"rope.scaling.finetuned": False}), still)
