"""llama-cpp-python's handlers for images. Libraries import them whether or not they use them."""

from typing import Any, NoReturn

from surefoot.errors import UnsupportedFeatureError

__all__ = [
    "Gemma4ChatHandler",
    "Llama3VisionAlphaChatHandler",
    "Llava15ChatHandler",
    "Llava16ChatHandler",
    "MTMDChatHandler",
    "MiniCPMv26ChatHandler",
    "MoondreamChatHandler",
    "NanoLlavaChatHandler",
    "ObsidianChatHandler",
    "Qwen25VLChatHandler",
]


class _VisionHandler:
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._refuse()

    @classmethod
    def from_pretrained(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        cls._refuse()

    @classmethod
    def _refuse(cls) -> NoReturn:
        raise UnsupportedFeatureError(
            f"{cls.__name__} is not supported, because Surefoot does not read images. "
            "Leave chat_handler out to chat in text"
        )


class Gemma4ChatHandler(_VisionHandler): ...


class Llama3VisionAlphaChatHandler(_VisionHandler): ...


class Llava15ChatHandler(_VisionHandler): ...


class Llava16ChatHandler(_VisionHandler): ...


class MTMDChatHandler(_VisionHandler): ...


class MiniCPMv26ChatHandler(_VisionHandler): ...


class MoondreamChatHandler(_VisionHandler): ...


class NanoLlavaChatHandler(_VisionHandler): ...


class ObsidianChatHandler(_VisionHandler): ...


class Qwen25VLChatHandler(_VisionHandler): ...
