"""The families that can be converted. Each is a function from config.json to a `ModelLayout`."""

from collections.abc import Callable

from surefoot.errors import UnsupportedModelError
from surefoot.store.conversion.architectures.bert import describe_bert
from surefoot.store.conversion.architectures.llama import describe_llama, describe_mistral
from surefoot.store.conversion.documents import Document
from surefoot.store.conversion.layout import ModelLayout

_BY_MODEL_TYPE: dict[str, Callable[[Document], ModelLayout]] = {
    "bert": describe_bert,
    "llama": describe_llama,
    "mistral": describe_mistral,
}


def describe_model(config: Document) -> ModelLayout:
    model_type = config.optional("model_type", str)
    if model_type not in _BY_MODEL_TYPE:
        raise UnsupportedModelError(
            f"{config.origin} has model_type {model_type!r}, which cannot be converted; "
            f"the supported types are {', '.join(_BY_MODEL_TYPE)}"
        )
    _refuse_quantized(config)
    return _BY_MODEL_TYPE[model_type](config)


def _refuse_quantized(config: Document) -> None:
    for key in ("quantization_config", "quantization"):  # The second is MLX's.
        if settings := config.section(key).fields:
            method = settings.get("quant_method", "an unnamed method")
            raise UnsupportedModelError(
                f"{config.origin} describes a checkpoint already quantized with {method}; "
                "use the unquantized model or a GGUF file of it"
            )
