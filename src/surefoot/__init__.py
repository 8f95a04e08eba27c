"""Run GGUF language models from Python.

The public interface is the names in `__all__`, the modules `errors` and `llama_*`, the names that
`server` lists, and the `surefoot` command. Every other module is internal.
"""

import importlib as _importlib
import typing as _typing

from surefoot import errors as errors
from surefoot.compat import names as _names
from surefoot.compat import pickles as _pickles
from surefoot.compat.installing import install_as_llama_cpp as install_as_llama_cpp
from surefoot.errors import SurefootError as SurefootError
from surefoot.errors import SurefootWarning as SurefootWarning
from surefoot.llama import Llama as Llama
from surefoot.llama_cache import *  # noqa: F403
from surefoot.llama_cpp import *  # noqa: F403
from surefoot.llama_grammar import LlamaGrammar as LlamaGrammar
from surefoot.llama_speculative import LlamaDraftModel as LlamaDraftModel
from surefoot.llama_tokenizer import BaseLlamaTokenizer as BaseLlamaTokenizer
from surefoot.llama_tokenizer import LlamaTokenizer as LlamaTokenizer
from surefoot.llama_types import *  # noqa: F403
from surefoot.scheduler.request import LogitsProcessor as LogitsProcessor
from surefoot.scheduler.request import LogitsProcessorList as LogitsProcessorList
from surefoot.scheduler.request import MinTokensLogitsProcessor as MinTokensLogitsProcessor
from surefoot.scheduler.request import StoppingCriteria as StoppingCriteria
from surefoot.scheduler.request import StoppingCriteriaList as StoppingCriteriaList
from surefoot.state.llama_state import LlamaState as LlamaState
from surefoot.util import version as _version

__version__ = _version.VERSION

_pickles.register_modules()

if _typing.TYPE_CHECKING:
    from surefoot.async_llama import AsyncLlama as AsyncLlama
else:
    # Type checkers follow the imports above only if they see neither of these.
    __all__ = ["AsyncLlama", "__version__", "errors", *_names.exported(globals())]

    def __getattr__(name):
        if name == "AsyncLlama":  # asyncio is slow to import.
            return _importlib.import_module(f"{__name__}.async_llama").AsyncLlama
        if name in _names.MODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        raise _names.missing(__name__, name)
