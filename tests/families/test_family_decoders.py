"""The ways in which published files of hf_decoders.py's families differ, and what is refused."""

import numpy as np
import pytest
from family_checks import INTEGER_TOLERANCE, TOLERANCE, distance, run

from support import ollama_converter
from support.decoding import assert_same_bits, extend, open_context
from support.family_files import family_contents, family_gguf, read_contents
from support.hf_families import FAMILIES
from support.sizes import full
from support.tiny_gguf import Tensor
from support.tolerances import usual_distance
from surefoot.errors import ModelFileError, UnsupportedModelError


def outputs(write, name, contents, **settings):
    return run(write(contents), FAMILIES[name].tokens(), **settings)


def assert_as_the_row(write, name, contents):
    assert_same_bits(outputs(write, name, contents), outputs(write, name, family_contents(name)))


def with_one_expansion(contents, weight_format="F32"):
    """As files had it before they were made for a cache of latents."""
    changes = {}
    for name in (name for name in contents.tensors if "attn_k_b" in name):
        keys, values = (contents.values(name.replace("k_b", each)) for each in ("k_b", "v_b"))
        both = np.concatenate([keys.swapaxes(1, 2), values], 1).reshape(-1, values.shape[-1])
        changes |= dict.fromkeys([name, name.replace("k_b", "v_b")])
        changes[name.replace("k_b", "kv_b")] = Tensor.of(both, weight_format)
    sizes = {f"attention.{x}_length": f"attention.{x}_length_mla" for x in ("key", "value")}
    settings = {key: contents.settings[newer] for key, newer in sizes.items()}
    settings |= dict.fromkeys(sizes.values())
    settings["attention.head_count_kv"] = contents.settings["attention.head_count"]
    return contents.with_tensors(changes).with_settings(settings)


@pytest.mark.parametrize("name", ["deepseek-v3", full("deepseek-v2-lite")])
def test_one_matrix_for_keys_and_values(write, name):
    assert_as_the_row(write, name, with_one_expansion(family_contents(name)))


def test_a_quantized_matrix_for_keys_and_values_is_not_rounded_as_coarsely_again(write):
    name = "deepseek-v3"
    contents = with_one_expansion(family_contents(name), "Q4_0")
    exact = outputs(write, name, contents.decoded())
    assert usual_distance(exact, FAMILIES[name].expected()) > INTEGER_TOLERANCE
    got = outputs(write, name, contents, threads=3)
    assert usual_distance(got, exact) < INTEGER_TOLERANCE / 2
    assert_same_bits(outputs(write, name, contents, chunk=1), got)


def test_the_cache_holds_only_latents():
    context = open_context(family_gguf("deepseek-v3"), context_length=256)
    extend(context, context.create_sequence(), [5])
    layers, positions, latent, rotated = 2, 64, 64, 32
    assert context.placement()[0].cache_bytes == layers * positions * (latent + rotated) * 2


@pytest.mark.full
@pytest.mark.parametrize("weight_format", ["F32", "Q4_0"])
def test_qwen3_nexts_first_files_keep_each_key_heads_inputs_together(write, weight_format):
    apart, joined, rounded = family_contents("qwen3next"), {}, {}
    for name in (name for name in apart.tensors if "attn_qkv" in name):
        names = [name, name.replace("attn_qkv", "attn_gate")]
        kinds = [*np.split(apart.values(name), [64, 128]), apart.values(names[1])]
        rows = np.concatenate([each.reshape(2, -1, 64) for each in kinds], 1).reshape(-1, 64)
        joined |= dict.fromkeys(names)
        joined[name.replace("attn_qkv", "ssm_in")] = Tensor.of(rows, weight_format)
        rounded |= {each: Tensor.of(apart.values(each), weight_format) for each in names}
    got, expected = (outputs(write, "qwen3next", apart.with_tensors(x)) for x in (joined, rounded))
    assert_same_bits(got, expected)


@pytest.mark.full
def test_a_file_may_say_that_its_value_heads_were_not_reordered(write):
    """Such a Qwen 3.5, from Ollama, is a Qwen3-Next with its rates and steps apart."""
    contents, changes = family_contents("qwen3next"), {}
    for name in (name for name in contents.tensors if "ssm_ba" in name):
        rates, steps = contents.values(name).reshape(2, 2, 3, 64).swapaxes(0, 1).reshape(2, 6, 64)
        changes[name] = None
        changes[name.replace("ssm_ba", "ssm_beta")] = rates
        changes[name.replace("ssm_ba", "ssm_alpha")] = steps
    contents = contents.with_tensors(changes).with_settings({"ssm.v_head_reordered": False})
    assert_as_the_row(write, "qwen3next", contents)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("deepseek-v3", {"expert_gating_func": None}),
        ("nemotron-h-latent", {"attention.layer_norm_rms_epsilon": None}),
        ("nemotron-h-latent", {"expert_count": 9}),  # A pruned model states its largest layer's.
        full("deepseek-v2-lite", {"expert_gating_func": None, "expert_group_count": None}),
        full("muse-glimmer", {"attention.sliding_window_pattern": 3}),
    ],
    ids=str,
)
def test_other_ways_to_say_the_same(write, name, settings):
    assert_as_the_row(write, name, family_contents(name).with_settings(settings))


@pytest.mark.full
def test_lfm2s_last_norm_under_its_proper_name(write):
    contents, name = family_contents("lfm2"), "token_embd_norm.weight"
    changes = {name: None, "output_norm.weight": contents.tensors[name]}
    assert_as_the_row(write, "lfm2", contents.with_tensors(changes))


@pytest.mark.full
def test_glm4_with_its_heads_reordered_for_pictures(write):
    contents, changes = family_contents("glm4"), {}
    order = [*range(0, 16, 2), *range(1, 16, 2), *range(16, 32)]
    for name in (name for name in contents.tensors if ".attn_q." in name or ".attn_k." in name):
        values = contents.values(name)
        changes[name] = values.reshape(len(values) // 32, 32, -1)[:, order].reshape(values.shape)
    contents = contents.with_tensors(changes)
    contents = contents.with_settings({"rope.dimension_sections": [2, 3, 3, 0]})
    assert distance(outputs(write, "glm4", contents), FAMILIES["glm4"].expected()) < TOLERANCE


@pytest.mark.full
def test_nemotrons_layer_for_multi_token_prediction_is_passed_over(write):
    contents = family_contents("nemotron-h-moe")
    settings = {"block_count": 6, "nextn_predict_layers": 1}
    unused = dict.fromkeys(["blk.5.nextn.eh_proj.weight", "blk.5.attn_norm.weight"], np.ones(8))
    assert_as_the_row(
        write, "nemotron-h-moe", contents.with_settings(settings).with_tensors(unused)
    )


# What Ollama's converter loses of the rows' configs, which it reads only in older spellings.
_PLAIN_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}}
FOR_OLLAMA = {
    "glm4-moe-lite": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    "deepseek-v3": _PLAIN_ROPE | {"n_group": 1, "topk_group": 1},
    "lfm2": {},
    "lfm2moe": {},
    "qwen3next": {},
    "nemotron-h-moe": {},
}


@pytest.mark.full
@pytest.mark.parametrize("name", FOR_OLLAMA)
def test_a_file_from_the_real_ollama(tmp_path, name):
    family, path = FAMILIES[name].varied(**FOR_OLLAMA[name]), tmp_path / "ollama.gguf"
    ollama_converter.convert(family.folder(), path)
    assert ("attn_kv_b" in str(read_contents(path).tensors.keys())) == (name == "deepseek-v3")
    # It writes F16.
    assert distance(run(path, family.tokens()), family.expected()) < 2 * TOLERANCE


Bad, Unsupported = ModelFileError, UnsupportedModelError


@pytest.mark.parametrize(
    ("name", "key", "value", "error", "cause"),
    [
        ("deepseek-v3", "expert_gating_func", 4, Unsupported, "neither a softmax nor a sigmoid"),
        ("deepseek-v3", "expert_group_count", 5, Bad, "3 of 12 experts from 2 of 5 groups"),
        ("deepseek-v3", "expert_group_used_count", None, Bad, "lacks.*expert_group_used_count"),
        ("deepseek-v3", "expert_shared_count", 0, Unsupported, "_shexp.weight' is no part"),
        ("deepseek-v3", "rope.dimension_count", 64, Bad, "layer 0 is too narrow for 4 heads"),
        ("deepseek-v3", "attention.kv_lora_rank", 32, Bad, "attn_kv_a_mqa"),
        ("deepseek-v3", "attention.temperature_scale", 0.1, Unsupported, "temperature"),
        ("lfm3", "attention.causal", False, Unsupported, "both ways"),
        ("lfm3", "shortconv.l_cache", 3, Bad, "shortconv.conv.* 7 x 64, .* 3 x 64"),
        ("nemotron-h-latent", "ssm.group_count", 4, Bad, "6 recurrent value heads cannot share 4"),
        ("nemotron-h-latent", "ssm.norm_epsilon", 1e-3, Unsupported, "second epsilon"),
    ],
    ids=lambda value: "" if isinstance(value, type) else str(value),
)
def test_a_bad_setting(write, name, key, value, error, cause):
    with pytest.raises(error, match=cause):
        open_context(write(family_contents(name).with_settings({key: value})))
