"""The vision towers that can be converted. Each is a function from its settings to a layout."""

from collections.abc import Callable

from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout
from surefoot.convert.towers import clip, gemma4, pixtral, qwen
from surefoot.convert.towers.settings import Settings


def _describe_llava(settings: Settings) -> ModelLayout:
    """transformers' class for LLaVA also holds the first Pixtral."""
    settings.vision.require("model_type", "clip_vision_model", "pixtral")
    is_pixtral = settings.vision.fields.get("model_type") == "pixtral"
    return (pixtral.describe_pixtral if is_pixtral else clip.describe_llava)(settings)


_BY_MODEL_TYPE: dict[str, Callable[[Settings], ModelLayout]] = {
    "gemma3": clip.describe_gemma3,
    "gemma4": gemma4.describe_gemma4,
    "gemma4_unified": gemma4.describe_gemma4_unified,
    "idefics3": clip.describe_idefics3,
    "llava": _describe_llava,
    "mistral3": pixtral.describe_mistral3,
    "qwen2_5_vl": qwen.describe_qwen25_vl,
    "qwen2_vl": qwen.describe_qwen2_vl,
    "qwen3_5": qwen.describe_qwen35,
    "qwen3_5_moe": qwen.describe_qwen35,
    "qwen3_vl": qwen.describe_qwen3_vl,
    "qwen3_vl_moe": qwen.describe_qwen3_vl,
    "smolvlm": clip.describe_idefics3,
}


def has_tower(config: Document) -> bool:
    is_known = config.optional("model_type", str) in _BY_MODEL_TYPE
    return is_known and isinstance(config.fields.get("vision_config"), dict)


def describe_tower(settings: Settings) -> ModelLayout:
    return _BY_MODEL_TYPE[settings.config.fields["model_type"]](settings)
