"""Each family's chat format, for files that carry no template."""

from surefoot.chat.templates.families import (
    gemma4,
    gpt_oss,
    granite,
    llama3,
    mistral,
    plain,
    qwen,
    smollm3,
)
from surefoot.chat.templates.families.base import FamilyFormat

FAMILY_FORMATS: dict[str, type[FamilyFormat]] = {
    "chatml-plain": plain.ChatMl,
    "deepseek-r1": plain.DeepSeekR1,
    "gemma-3": plain.Gemma3,
    "gemma-4": gemma4.Gemma4,
    "gemma-4-small": gemma4.Gemma4Small,
    "gpt-oss": gpt_oss.GptOss,
    "granite-3": granite.Granite3,
    "granite-4": granite.Granite4,
    "llama-3.0": llama3.Llama30,
    "llama-3.1": llama3.Llama31,
    "mistral-v1": mistral.MistralV1,
    "mistral-v3": mistral.MistralV3,
    "mistral-v3-tekken": mistral.MistralV3Tekken,
    "mistral-v7": mistral.MistralV7,
    "mistral-v11": mistral.MistralV11,
    "mistral-v13": mistral.MistralV13,
    "phi-3": plain.Phi3,
    "phi-4": plain.Phi4,
    "phi-4-mini": plain.Phi4Mini,
    "qwen-2": plain.Qwen2,
    "qwen-2.5": qwen.Qwen25,
    "qwen-3": qwen.Qwen3,
    "qwen-3-coder": qwen.Qwen3Coder,
    "qwen-3.5": qwen.Qwen35,
    "smollm-2": plain.SmolLm2,
    "smollm-3": smollm3.SmolLm3,
}
