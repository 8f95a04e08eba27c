"""llama.cpp's constants, and the few of its C functions that other packages call.

They work on a `Llama`, through `llm.model` and `llm.ctx`, and raise where C would give a code.
"""

import types
import typing

from surefoot.compat import names, vocabulary_calls
from surefoot.compat.adapter_calls import *  # noqa: F403
from surefoot.compat.constants import *  # noqa: F403
from surefoot.compat.decoding_calls import *  # noqa: F403
from surefoot.compat.system_calls import *  # noqa: F403
from surefoot.compat.vocabulary_calls import *  # noqa: F403

# llguidance takes the address of this function.
_lib = types.SimpleNamespace(llama_tokenize=vocabulary_calls.c_tokenize)

# Type checkers follow the imports above only if they see neither of these.
if not typing.TYPE_CHECKING:
    __all__ = names.exported(globals())

    def __getattr__(name):
        raise names.missing(__name__, name)
