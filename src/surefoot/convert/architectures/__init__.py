"""The families that can be converted. Each is a function from config.json to a `ModelLayout`."""

from collections.abc import Callable

from surefoot.convert.architectures import (
    bert,
    deepseek,
    embedding_gemma,
    gemma,
    gemma4,
    glm,
    gpt2,
    gpt_oss,
    granite,
    lfm,
    llama,
    llava,
    mistral,
    modern_bert,
    muse,
    nemotron,
    nomic_bert,
    phi3,
    qwen,
    qwen35,
    qwen_vl,
)
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout
from surefoot.errors import UnsupportedModelError

_BY_MODEL_TYPE: dict[str, Callable[[Document], ModelLayout]] = {
    "bert": bert.describe_bert,
    "deepseek_v2": deepseek.describe_deepseek_v2,
    "deepseek_v3": deepseek.describe_deepseek_v3,
    "distilbert": bert.describe_distilbert,
    "embedding_gemma2": embedding_gemma.describe_embedding_gemma2,
    "embedding_gemma2_text": embedding_gemma.describe_embedding_gemma2,
    "gemma": gemma.describe_gemma,
    "gemma2": gemma.describe_gemma2,
    "gemma3": gemma.describe_gemma3,
    "gemma3_text": embedding_gemma.describe_gemma3_or_embedding,
    "gemma4": gemma4.describe_gemma4,
    "gemma4_assistant": gemma4.describe_assistant,
    "gemma4_text": gemma4.describe_gemma4,
    "gemma4_unified": gemma4.describe_gemma4_unified,
    "gemma4_unified_assistant": gemma4.describe_assistant,
    "gemma4_unified_text": gemma4.describe_gemma4_unified,
    "glm4": glm.describe_glm4,
    "glm4_moe": glm.describe_glm4_moe,
    "glm4_moe_lite": deepseek.describe_glm4_moe_lite,
    "gpt2": gpt2.describe_gpt2,
    "gpt_oss": gpt_oss.describe_gpt_oss,
    "granite": granite.describe_granite,
    "granitemoe": granite.describe_granite_moe,
    "granitemoehybrid": granite.describe_granite_hybrid,
    "granitemoeshared": granite.describe_granite_moe,
    "idefics3": llava.describe_inner_model,
    "lfm2": lfm.describe_lfm2,
    "lfm2_moe": lfm.describe_lfm2_moe,
    "lfm3": lfm.describe_lfm3,
    "llama": llama.describe_llama,
    "llava": llava.describe_inner_model,
    "ministral3": mistral.describe_mistral3,
    "mistral": mistral.describe_mistral,
    "mistral3": mistral.describe_mistral3,
    "mixtral": mistral.describe_mixtral,
    "modernbert": modern_bert.describe_modern_bert,
    "muse_glimmer": muse.describe_muse_glimmer,
    "muse_glimmer_text": muse.describe_muse_glimmer,
    "nemotron_h": nemotron.describe_nemotron_h,
    "nomic_bert": nomic_bert.describe_nomic_bert,
    "phi3": phi3.describe_phi3,
    "qwen2": qwen.describe_qwen2,
    "qwen2_5_vl": qwen_vl.describe_qwen2_vl,
    "qwen2_5_vl_text": qwen_vl.describe_qwen2_vl,
    "qwen2_vl": qwen_vl.describe_qwen2_vl,
    "qwen2_vl_text": qwen_vl.describe_qwen2_vl,
    "qwen3": qwen.describe_qwen3,
    "qwen3_5": qwen35.describe_qwen35,
    "qwen3_5_moe": qwen35.describe_qwen35_moe,
    "qwen3_5_moe_text": qwen35.describe_qwen35_moe,
    "qwen3_5_text": qwen35.describe_qwen35,
    "qwen3_moe": qwen.describe_qwen3_moe,
    "qwen3_next": qwen35.describe_qwen3_next,
    "qwen3_vl": qwen_vl.describe_qwen3_vl,
    "qwen3_vl_moe": qwen_vl.describe_qwen3_vl_moe,
    "qwen3_vl_moe_text": qwen_vl.describe_qwen3_vl_moe,
    "qwen3_vl_text": qwen_vl.describe_qwen3_vl,
    "smollm3": llama.describe_smollm3,
    "smolvlm": llava.describe_inner_model,
}
# What a multimodal model's or an assistant's own config says about the text model inside it.
_OUTER_FIELDS = (
    "architectures",
    "backbone_hidden_size",
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "vision_config",
)


def describe_model(config: Document) -> ModelLayout:
    model_type = config.optional("model_type", str)
    if model_type not in _BY_MODEL_TYPE:
        raise UnsupportedModelError(
            f"{config.origin} has model_type {model_type!r}, which cannot be converted; "
            f"the supported types are {', '.join(_BY_MODEL_TYPE)}"
        )
    return _BY_MODEL_TYPE[model_type](text_config(config))


def text_config(config: Document) -> Document:
    text = config.section("text_config")
    if not text.fields:
        return config
    outer = {key: config.fields[key] for key in _OUTER_FIELDS if config.fields.get(key) is not None}
    if config.optional("tie_word_embeddings", bool):
        outer["tie_word_embeddings"] = True
    return Document(text.origin, text.fields | outer)
