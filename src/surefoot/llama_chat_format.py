"""Custom chat formats and handlers, under llama-cpp-python's names."""

import typing

from surefoot.chat.templates.formatters import ChatFormatter as ChatFormatter
from surefoot.chat.templates.formatters import ChatFormatterResponse as ChatFormatterResponse
from surefoot.compat import names, replies
from surefoot.compat.chat_handlers import *  # noqa: F403
from surefoot.compat.named_formatters import *  # noqa: F403
from surefoot.compat.vision import *  # noqa: F403

LlamaChatCompletionHandler = replies.ChatHandler

# Type checkers follow the imports above only if they do not see this.
if not typing.TYPE_CHECKING:
    __all__ = names.exported(globals())
