"""Run GGUF language models from Python.

The public interface is the names in `__all__`, the module `surefoot.errors` and the `surefoot`
command. Every other module is internal.
"""

from surefoot import errors
from surefoot.errors import SurefootError, SurefootWarning
from surefoot.generation.request import (
    LogitsProcessor,
    LogitsProcessorList,
    StoppingCriteria,
    StoppingCriteriaList,
)
from surefoot.llama import Llama

__version__ = "0.1.0"

__all__ = [
    "Llama",
    "LogitsProcessor",
    "LogitsProcessorList",
    "StoppingCriteria",
    "StoppingCriteriaList",
    "SurefootError",
    "SurefootWarning",
    "__version__",
    "errors",
]
