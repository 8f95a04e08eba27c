"""Every family's conversion, held against that of llama.cpp's converter."""

from dataclasses import replace

import numpy as np
import pytest
from store_checks import Contents, assert_same_model

from support.hf_families import FAMILIES, peer_ggufs
from support.peer import in_peer

pytestmark = pytest.mark.full

# llama.cpp's converter drops the pooler, without which a reranker's scores are wrong.
ONLY_OURS = {"bert-reranker": {"cls.weight", "cls.bias"}}


# It leaves these for readers to infer. A reranker's pooling comes from llama.cpp's command line.
INFERRED = {
    "bert-reranker": {"pooling_type": 4},
    "modern-bert-reranker": {"pooling_type": 4},
    "nomic-bert-moe": {"blk.1.expert_output_bias": [0] * 64},
    "deepseek-v2-lite": {"attention.q_lora_rank": 0},
    "glm4-moe-lite": {"expert_gating_func": 2},
}
# What it writes and no reader needs.
UNUSED_TENSORS = ("nextn.embed_tokens.weight", "nextn.shared_head_head.weight")
UNUSED_SETTINGS = {
    "glm4moe-air": "nextn_predict_layers",
    "granite-4": "ssm.",
    "gemma-embedding2": "attention.shared_kv_layers",
    "modern-bert": ("classifier.", "attention.layer_norm_rms"),
    "modern-bert-reranker": "attention.layer_norm_rms",
}


@pytest.fixture(scope="module")
def theirs():
    return dict(zip(FAMILIES, peer_ggufs([*FAMILIES.values()]), strict=True))


@pytest.mark.parametrize("name", FAMILIES)
def test_tensors_and_metadata_are_those_of_llama_cpp(name, theirs, tmp_path):
    ours, expected = Contents(FAMILIES[name].gguf(tmp_path)), Contents(theirs[name])
    expected.tensors = {k: v for k, v in expected.tensors.items() if not k.endswith(UNUSED_TENSORS)}
    assumed, unused = INFERRED.get(name, {}), UNUSED_SETTINGS.get(name, ())
    if name.startswith("nemotron"):
        assumed, unused = {"expert_gating_func": 2}, "rope.dimension_count"
    expected.settings = {k: v for k, v in expected.settings.items() if not k.startswith(unused)}
    assert_same_model(ours, expected, ONLY_OURS.get(name, set()), assumed)


def with_rope(name, **settings):
    family = FAMILIES[name]
    return family.varied(rope_parameters=family.config["rope_parameters"] | settings)


# llama.cpp's converter loses most of these settings, so transformers says what is right.
VARIANTS = {
    "gemma2's query scale": FAMILIES["gemma2"].varied(query_pre_attn_scalar=12),
    "gemma2's query scale in 46 layers": FAMILIES["gemma2"].varied(num_hidden_layers=46),
    "gemma2's base": with_rope("gemma2", rope_theta=500.0),
    "gemma3's query scale": FAMILIES["gemma3"].varied(query_pre_attn_scalar=12),
    "gemma3's pattern": FAMILIES["gemma3"].varied(sliding_window_pattern=3),
    "gemma3 without windows": FAMILIES["gemma3"].varied(sliding_window_pattern=1),
    "gemma4 unified": replace(
        FAMILIES["gemma4-moe"].varied(enable_moe_block=False),
        model_class="Gemma4UnifiedForCausalLM",
    ),
    "gpt2's inner width": FAMILIES["gpt2"].varied(n_inner=96, tie_word_embeddings=False),
    "llama with YaRN": with_rope("llama", rope_type="yarn", low_freq_factor=None),
    "YaRN's gain": with_rope("qwen3-yarn", attention_factor=1.3),
    "YaRN's mscale": with_rope("ministral3", mscale=0.7, mscale_all_dim=1.5),
    "LongRoPE's gain": with_rope("phi3-longrope", attention_factor=0.8),
}


def logits_of(Llama, path, tokens):
    from_the_file = {"yarn_beta_fast": -1, "yarn_beta_slow": -1}
    llm = Llama(
        path,
        n_ctx=256,
        logits_all=True,
        n_threads=1,
        n_threads_batch=1,
        verbose=False,
        **from_the_file,
    )
    llm.eval(tokens)
    return llm.scores[: len(tokens)].copy()


@pytest.mark.parametrize("name", VARIANTS)
def test_llama_cpp_runs_unusual_settings_as_transformers_does(name, tmp_path):
    family = VARIANTS[name]
    logits = in_peer(logits_of, str(family.gguf(tmp_path)), family.tokens())
    np.testing.assert_allclose(logits, family.expected(), atol=0.05)
