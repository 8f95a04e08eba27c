"""Run GGUF language models from Python.

The public interface is the names in `__all__`, the module `surefoot.errors` and the `surefoot`
command. Every other module is internal.
"""

from typing import TYPE_CHECKING

from surefoot import errors
from surefoot.errors import SurefootError, SurefootWarning
from surefoot.generation.request import (
    LogitsProcessor,
    LogitsProcessorList,
    MinTokensLogitsProcessor,
    StoppingCriteria,
    StoppingCriteriaList,
)
from surefoot.llama import Llama
from surefoot.state.llama_state import LlamaState

if TYPE_CHECKING:
    from surefoot.async_llama import AsyncLlama
else:

    def __getattr__(name: str) -> object:
        if name != "AsyncLlama":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from surefoot.async_llama import AsyncLlama  # asyncio is slow to import.

        return AsyncLlama


__version__ = "0.1.0"

__all__ = [
    "AsyncLlama",
    "Llama",
    "LlamaState",
    "LogitsProcessor",
    "LogitsProcessorList",
    "MinTokensLogitsProcessor",
    "StoppingCriteria",
    "StoppingCriteriaList",
    "SurefootError",
    "SurefootWarning",
    "__version__",
    "errors",
]
