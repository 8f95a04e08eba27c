"""The families' config.json: its spellings, its defaults, and what is refused."""

import contextlib
import json
import re
import warnings

import numpy as np
import pytest
import transformers
from store_checks import Converted, copy_of, raises_one_line

from support.hf_families import FAMILIES, cases
from support.hf_models import edit_json
from surefoot.convert.architectures import describe_model
from surefoot.convert.documents import Document
from surefoot.errors import ModelFileError, ModelWarning, SurefootError, UnsupportedModelError
from surefoot.store import convert_model

pytestmark = pytest.mark.usefixtures("own_cache")


def older_rope(name, *left_out, **scaling):
    settings = dict(FAMILIES[name].config["rope_parameters"])
    kind = settings.pop("rope_type")
    beside = {key: settings.pop(key, ...) for key in ("rope_theta", "partial_rotary_factor")}
    kept = {key: value for key, value in settings.items() if key not in left_out}
    return {"rope_parameters": ..., "rope_scaling": {"type": kind} | kept | scaling, **beside}


def described(fields):
    layout = describe_model(Document("config.json", fields))
    rules = [*layout.model_rules, *layout.block_rules(0)]
    return layout.metadata, dict(layout.computed), [(r.target, r.shape, r.optional) for r in rules]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen3-yarn", older_rope("qwen3-yarn")),
        (
            "qwen3-yarn",  # As Qwen's model cards have people edit it.
            {
                "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
                "rope_scaling": older_rope("qwen3-yarn")["rope_scaling"],
            },
        ),
        ("qwen3", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
        ("qwen2", {"layer_types": ..., "sliding_window": 40, "max_window_layers": 0}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 40}),
        ("qwen3moe", {"num_local_experts": ..., "num_experts": 6}),
        ("qwen35", {"layer_types": ..., "full_attention_interval": 4}),
        ("gpt-oss", older_rope("gpt-oss") | {"swiglu_alpha": ...}),
        ("phi3-longrope", older_rope("phi3-longrope", "original_max_position_embeddings")),
        ("phi3-longrope", older_rope("phi3-longrope", type="su")),
        ("gemma", {"hidden_act": "gelu", "hidden_activation": None, "tie_word_embeddings": ...}),
        ("gemma2", {"layer_types": ..., "rope_parameters": ..., "hidden_act": "gelu"}),
        (
            "gemma3-linear",
            {
                "layer_types": ...,
                "rope_parameters": ...,
                "rope_theta": 50_000,
                "rope_local_base_freq": 700,
                "rope_scaling": {"rope_type": "linear", "factor": 8},
            },
        ),
        ("gemma4", {"per_layer_config": ..., "global_head_dim": 64}),
        (
            "gemma4-moe",
            {"per_layer_config": ..., "global_head_dim": 64, "num_global_key_value_heads": 1},
        ),
        ("gpt2", {"n_inner": ..., "tie_word_embeddings": ...}),
        (
            "nomic-bert",
            dict.fromkeys(
                [*FAMILIES["nomic-bert"].config, "rope_parameters", "max_position_embeddings"], ...
            ),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_spellings_give_the_same_model(name, changes, tmp_path):
    usual, other = Converted(FAMILIES[name].folder()), Converted(copy_of(name, tmp_path, **changes))
    assert other.settings == usual.settings
    np.testing.assert_equal(other.tensors, usual.tensors)


SIZES = {
    "vocab_size": 1000,
    "hidden_size": 1024,
    "intermediate_size": 96,
    "num_hidden_layers": 12,
    "num_attention_heads": 32,
}
ROUTED = {"n_routed_experts": 16, "moe_intermediate_size": 32}
EXPERTS = {"num_experts": 16, "moe_intermediate_size": 32}


@pytest.mark.filterwarnings("ignore::surefoot.errors.ModelWarning")
@pytest.mark.parametrize(
    ("model_type", "fields"),
    [
        *[(kind, SIZES) for kind in ("bert", "nomic_bert", "llama", "mistral", "granite", "phi3")],
        *[(kind, SIZES) for kind in ("smollm3", "qwen2", "qwen3", "qwen3_5_text", "gemma")],
        *[
            (kind, SIZES | {"vocab_size": 262_144})
            for kind in ("gemma4_text", "gemma4_unified_text")
        ],
        *[(kind, {}) for kind in ("gemma2", "gemma3_text", "gpt2")],
        *[(kind, SIZES | {"num_local_experts": 8}) for kind in ("mixtral", "gpt_oss")],
        ("qwen3_moe", SIZES | EXPERTS | {"norm_topk_prob": True}),
        ("qwen3_5_moe_text", SIZES | EXPERTS | {"shared_expert_intermediate_size": 32}),
        *[(kind, SIZES | ROUTED) for kind in ("deepseek_v3", "glm4_moe_lite", "glm4_moe")],
        ("deepseek_v2", SIZES | ROUTED | {"num_experts_per_tok": 2}),
        *[(kind, SIZES) for kind in ("glm4", "lfm2", "lfm3", "granitemoe", "muse_glimmer_text")],
        ("lfm2_moe", SIZES | EXPERTS | {"layer_types": ["conv", "full_attention"] * 6}),
        ("qwen3_next", SIZES | EXPERTS | {"shared_expert_intermediate_size": 32}),
        ("granitemoehybrid", SIZES | {"layer_types": ["linear_attention"] * 12}),
        (
            "nemotron_h",
            SIZES
            | ROUTED
            | {"hybrid_override_pattern": "M*E-" * 3, "moe_shared_expert_intermediate_size": 32},
        ),
        (
            "ministral3",
            SIZES | {"rope_parameters": {**FAMILIES["ministral3"].config["rope_parameters"]}},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_defaults_are_those_of_transformers(model_type, fields):
    """A multimodal model's text_config lists only what differs from them."""
    spelled_out = transformers.AutoConfig.for_model(model_type, **fields).to_json_string(False)
    np.testing.assert_equal(
        described({"model_type": model_type, **fields}), described(json.loads(spelled_out))
    )


def test_a_wrapper_can_tie_the_output_and_name_the_end_tokens(tmp_path):
    folder = copy_of("ministral3", tmp_path, tie_word_embeddings=False)
    (folder / "generation_config.json").unlink()
    edit_json(folder / "config.json", eos_token_id=[2, 1])
    converted = Converted(folder)
    assert "output.weight" not in converted.tensors
    assert converted.vocabulary["eot_token_id"] == 1


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("mixtral", {}),
        ("mistral3", {}),
        ("smollm3", {"use_sliding_window": True}),
        ("qwen3moe", {"use_sliding_window": True}),
        ("qwen2", {"use_sliding_window": True, "layer_types": ..., "max_window_layers": 1}),
        ("qwen3", {"use_sliding_window": True, "layer_types": ["sliding_attention"] * 2}),
    ],
)
def test_a_window_that_gguf_cannot_record_becomes_the_context(name, changes, tmp_path):
    folder = copy_of(name, tmp_path, sliding_window=64, **changes)
    with pytest.warns(ModelWarning, match="window of 64 tokens"):
        assert Converted(folder).settings["context_length"] == 64


def test_a_classifiers_labels_keep_their_order(tmp_path):
    labels = {str(index): f"grade {index}" for index in range(11)}
    family = FAMILIES["bert-reranker"].varied(num_labels=11, id2label=labels)
    converted = Converted(family.folder(), "q8_0")
    assert converted.settings["classifier.output_labels"] == list(labels.values())
    assert converted.types["cls.weight"] == converted.types["cls.output.weight"] == "F32"


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen3", "attention_bias", True),
        ("qwen3", "is_causal", False),
        ("qwen3", "rope_scaling", {"rope_type": "llama3"}),
        ("qwen3", "quantization_config", {"quant_method": "mxfp4"}),
        ("qwen3moe", "norm_topk_prob", False),
        ("qwen3moe", "mlp_only_layers", [1]),
        ("qwen3moe", "decoder_sparse_step", 2),
        ("qwen35", "linear_value_head_dim", 64),
        ("qwen35", "layer_types", ["sliding_attention"] * 4),
        ("gemma", "tie_word_embeddings", False),
        ("gemma2", "hidden_activation", "gelu"),
        ("gemma2", "use_bidirectional_attention", True),
        ("gemma3", "attn_logit_softcapping", 50),
        ("gemma4", "use_bidirectional_attention", "all"),
        ("gemma4", "vocab_size_per_layer_input", 256),
        ("gemma4", "per_layer_config", {"4": {"head_dim": 64}}),
        ("gemma4-moe", "per_layer_config", {"1": {"intermediate_size": 64}}),
        ("gpt-oss", "swiglu_limit", 5),
        ("gpt-oss", "rope_scaling", {"rope_type": "yarn", "truncate": True}),
        ("qwen3", "rope_scaling", {"rope_type": "yarn", "truncate": False}),
        ("mistral3", "model_type", "mistral4"),
        ("smollm3", "no_rope_layers", [1, 0, 1, 0, 1]),
        ("deepseek-v3", "rope_interleave", False),
        ("deepseek-v3", "scoring_func", "softmax"),
        ("deepseek-v3", "mlp_layer_types", ["sparse", "dense"]),
        ("lfm3", "conv_bias", True),
        ("nemotron-h-latent", "time_step_limit", [0.1, 1.0]),
        ("nemotron-h-latent", "mlp_hidden_act", "gelu"),
        ("gpt2", "activation_function", "relu"),
        ("gpt2", "scale_attn_by_inverse_layer_idx", True),
        ("nomic-bert", "activation_function", "gelu"),
        ("nomic-bert-moe", "num_shared_experts", 1),
        ("modern-bert", "hidden_activation", "relu"),
        ("modern-bert-reranker", "classifier_activation", "relu"),
        ("nomic-bert", "rotary_emb_interleaved", True),
    ],
)
def test_unsupported_settings_are_named_before_the_weights_are_read(name, key, value, tmp_path):
    folder = copy_of(name, tmp_path, **{key: value})
    (folder / "model.safetensors").write_bytes(b"")
    inner = re.search("llama3|mxfp4|truncate", str(value))
    with raises_one_line(UnsupportedModelError, "config.json", inner[0] if inner else key):
        convert_model(folder)


def test_an_unknown_family_gets_the_list(tmp_path):
    with raises_one_line(UnsupportedModelError, "'mamba'", "gemma4", "qwen3_5_moe", "gpt_oss"):
        convert_model(copy_of("qwen3", tmp_path, model_type="mamba"))


@pytest.mark.parametrize(
    ("name", "changes", "phrase"),
    [
        ("qwen35", {"linear_num_value_heads": 5}, "a multiple of linear_num_key_heads"),
        ("qwen35", {"layer_types": ["full_attention"]}, "each of the 4 layers"),
        ("mixtral", {"num_experts_per_tok": 5}, "from 1 to 4"),
        ("qwen3moe", {"moe_intermediate_size": 64}, "(32, 64)"),
        ("phi3-longrope", older_rope("phi3-longrope", long_factor=[1]), "list of 12"),
    ],
)
def test_contradictions(name, changes, phrase, tmp_path):
    with raises_one_line(ModelFileError, phrase):
        convert_model(copy_of(name, tmp_path, **changes))


def damaged(fields):
    for key, value in fields.items():
        for bad in (None, 0, 1, -1, 2**32 - 1, 1e38, 1e-45, float("nan"), "x", [], [[]], {"x": 1}):
            yield fields | {key: bad}
        if isinstance(value, dict) and key not in ("vision_config", "audio_config"):
            yield from (fields | {key: inner} for inner in damaged(value))


@pytest.mark.parametrize("name", cases(FAMILIES))
def test_no_damaged_field_escapes_as_another_error(name):
    config = json.loads((FAMILIES[name].folder() / "config.json").read_text())
    for fields in damaged(config):
        with contextlib.suppress(SurefootError), warnings.catch_warnings():
            warnings.simplefilter("ignore", ModelWarning)
            metadata, _, _ = described(fields)
            for key, value in metadata.items():  # Or the writer would fail.
                if type(value) in (int, float):
                    assert 0 <= value <= (2**32 - 1 if type(value) is int else 3.4e38), key
