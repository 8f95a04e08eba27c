"""The text model inside LLaVA, Idefics3 or SmolVLM, which is one of another family."""

from surefoot.convert.architectures import llama, mistral
from surefoot.convert.documents import Document
from surefoot.convert.layout import ModelLayout

# transformers saves only those sizes of an inner model that differ from its family's first.
_LLAMA = {
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 11_008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
}
_INNER = {
    "llama": (llama.describe_llama, _LLAMA),
    "mistral": (mistral.describe_mistral, _LLAMA | {"intermediate_size": 14_336}),
}


def describe_inner_model(config: Document) -> ModelLayout:
    config.require("model_type", *_INNER)
    describe, defaults = _INNER[config.optional("model_type", str) or "llama"]
    return describe(config.with_defaults(defaults))
