"""Which of llama-cpp-python's names exist here."""

from collections.abc import Mapping
from types import ModuleType

LLAMA_CPP_PYTHON_VERSION = "0.3.38"

MODULES = (
    "llama",
    "llama_cache",
    "llama_chat_format",
    "llama_cpp",
    "llama_grammar",
    "llama_speculative",
    "llama_tokenizer",
    "llama_types",
)


def exported(namespace: Mapping[str, object]) -> list[str]:
    return [
        name
        for name, value in namespace.items()
        if not name.startswith("_") and not isinstance(value, ModuleType)
    ]


def missing(module: str, name: str) -> AttributeError:
    message = f"module {module!r} has no attribute {name!r}"
    if name.lower().startswith(("llama_", "ggml_")):
        message += (
            ": Surefoot has an engine of its own, and offers only a few of llama.cpp's low-level "
            "names. docs/migrating.md lists them, and what to use in place of the rest"
        )
    return AttributeError(message)
