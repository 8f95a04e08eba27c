"""Files as Ollama's converter writes them run as those of other converters do."""

import warnings

import numpy as np
import pytest

from support.decoding import assert_same_bits
from support.family_files import Contents, family_contents
from support.hf_families import FAMILIES
from surefoot import Llama
from surefoot.errors import UnsupportedModelError

UNUSED = np.ones(8)


@pytest.fixture
def assert_alike(write):
    def outcome(name, contents):
        with Llama(write(contents), device="cpu", n_threads=1, logits_all=True) as llm:
            llm.eval(FAMILIES[name].tokens())
            return llm.scores.copy(), llm.tokenize(b"It's 1234 HelloWorld,\n\n  the  sky"), llm

    def check(name, ollamas, usual):
        (logits, tokens, llm), expected = outcome(name, ollamas), outcome(name, usual)
        assert_same_bits(logits, expected[0])
        assert tokens == expected[1]
        for key in ("general.architecture", "tokenizer.ggml.model"):
            assert llm.metadata[key] == usual.metadata[key]
        return llm.metadata

    return check


def respelled(contents, keys=None, tensors=None):
    def changed(items, parts):
        for old, new in (parts or {}).items():
            assert any(old in name for name in items), old
            items = {name.replace(old, new): value for name, value in items.items()}
        return items

    return Contents(changed(contents.metadata, keys), changed(contents.tensors, tensors))


def with_tokenizer(contents, **values):
    changes = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    return Contents(contents.metadata | changes, contents.tensors)


def with_image_token(contents):
    extra = {"tokens": "<image_soft_token>", "scores": 0.0, "token_type": 3}
    own = {key: contents.metadata.get(f"tokenizer.ggml.{key}") for key in extra}
    return with_tokenizer(contents, **{key: [*own[key], extra[key]] for key in own if own[key]})


def small_gemma3():
    bases = {"rope.freq_base": 50_000.0, "rope.freq_base_swa": 700.0}
    usual = family_contents("gemma3").with_settings(bases | {"final_logit_softcapping": None})
    keys = {"rope.freq_base_swa": "rope.local.freq_base", "rope.freq_base": "rope.global.freq_base"}
    ollamas = respelled(usual, keys).with_settings({"final_logit_softcapping": 30.0})
    return ollamas, usual


def test_gemma3_without_vision(assert_alike):
    ollamas, usual = small_gemma3()
    assert_alike("gemma3", ollamas, usual)
    assert_alike("gemma3", with_image_token(ollamas), usual)


def test_gemma3_with_vision(assert_alike):
    assumed = {
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 8.0,
    }
    usual = family_contents("gemma3-linear").with_settings(assumed)
    ollamas = usual.with_settings(dict.fromkeys(assumed) | {"vision.block_count": 27})
    ollamas = with_image_token(ollamas.with_tensors({"v.patch_embedding.weight": UNUSED}))
    assert_alike("gemma3-linear", ollamas, usual)


def test_overrides_come_after(write):
    path = write(small_gemma3()[0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        llm = Llama(path, device="cpu", kv_overrides={"gemma3.rope.freq_base": 7})
    assert float(llm.metadata["gemma3.rope.freq_base"]) == 7


def test_gemma4(assert_alike):
    usual = with_tokenizer(family_contents("gemma4-moe"), model="gemma4")
    ollamas = respelled(usual, tensors={"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"})
    ollamas = ollamas.with_tensors({"model.vision_tower.std_bias": UNUSED})
    assert_alike("gemma4-moe", with_tokenizer(ollamas, model="llama", pre="gemma4"), usual)


def test_ministral(assert_alike):
    usual = with_tokenizer(family_contents("ministral3"), pre="tekken")
    keys = {
        "attention.temperature_scale": "rope.scaling_beta",
        "yarn_beta": "beta",
        "yarn_log_multiplier": "mscale_all_dim",
    }
    ollamas = with_tokenizer(respelled(usual, keys), pre="default")
    assert assert_alike("ministral3", ollamas, usual)["tokenizer.ggml.pre"] == "tekken"


def test_mistral_small(assert_alike):
    usual = with_tokenizer(family_contents("mistral3"), pre="tekken")
    unset = {"rope.scaling.type": "", "rope.scaling.factor": 0.0, "rope.scaling.beta_fast": 0.0}
    assert_alike("mistral3", with_tokenizer(usual.with_settings(unset), pre="default"), usual)


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_qwen35(assert_alike, name):
    usual = family_contents(name)
    ollamas = respelled(usual, tensors={"ssm_dt.bias": "ssm_dt"})
    assert_alike(name, ollamas.with_tensors({"mtp.fc.weight": UNUSED}), usual)


def gpt_oss():
    usual = with_tokenizer(family_contents("gpt-oss"), pre="gpt-4o")
    usual = usual.with_settings({"rope.freq_base_swa": None})
    tensors = {
        "attn_output": "attn_out",
        "attn_sinks.weight": "attn_sinks",
        "post_attention_norm": "ffn_norm",
    }
    ollamas = usual.with_settings({"rope.scaling.type": None, "expert_feed_forward_length": None})
    ollamas = with_tokenizer(respelled(ollamas, {"gpt-oss.": "gptoss."}, tensors), pre="default")
    ollamas.metadata["general.architecture"] = "gptoss"
    return ollamas, usual


def test_gpt_oss(assert_alike):
    assert assert_alike("gpt-oss", *gpt_oss())["tokenizer.ggml.pre"] == "gpt-4o"


def test_gpt_oss_with_interleaved_experts_is_refused(write):
    ollamas = respelled(gpt_oss()[0], tensors={"ffn_gate_exps": "ffn_gate_up_exps"})
    with pytest.raises(UnsupportedModelError, match="'gptoss' is not supported"):
        Llama(write(ollamas), device="cpu")
