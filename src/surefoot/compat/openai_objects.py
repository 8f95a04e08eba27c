"""Chat replies as the `openai` package's own objects."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def as_openai_objects() -> Callable[[Any], Any]:
    """A converter for a reply or a stream. A missing package is found before any work is done."""
    try:
        chat = importlib.import_module("openai.types.chat")
    except ImportError as error:
        raise ImportError("create_chat_completion_openai_v1 needs `pip install openai`") from error

    def convert(reply: Any) -> Any:
        if isinstance(reply, Mapping):
            return chat.ChatCompletion(**reply)
        return (chat.ChatCompletionChunk(**chunk) for chunk in reply)

    return convert
