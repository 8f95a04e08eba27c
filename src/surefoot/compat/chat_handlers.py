"""Makes and registers chat handlers, as llama-cpp-python does."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from surefoot.chat.templates.formats import OWN_FORMAT_NAMES
from surefoot.chat.templates.formatters import ChatFormatter, TemplateFormatter
from surefoot.chat.templates.named_formats import NAMED_FORMATS
from surefoot.chat.templates.tokenizer_configs import pretrained_config, template_in
from surefoot.compat.replies import ChatHandler, FormatterHandler, registered_handlers
from surefoot.errors import UnsupportedFeatureError

__all__ = [
    "Jinja2ChatFormatter",
    "chat_formatter_to_chat_completion_handler",
    "get_chat_completion_handler",
    "hf_autotokenizer_to_chat_completion_handler",
    "hf_autotokenizer_to_chat_formatter",
    "hf_tokenizer_config_to_chat_completion_handler",
    "hf_tokenizer_config_to_chat_formatter",
    "register_chat_completion_handler",
    "register_chat_format",
]

_FormatterT = TypeVar("_FormatterT", bound=ChatFormatter)
_HandlerT = TypeVar("_HandlerT", bound=ChatHandler)


class Jinja2ChatFormatter(TemplateFormatter):
    """Renders a chat template in a sandbox, as transformers does."""

    def to_chat_handler(self) -> ChatHandler:
        return FormatterHandler(self)


def chat_formatter_to_chat_completion_handler(chat_formatter: ChatFormatter) -> ChatHandler:
    return FormatterHandler(chat_formatter)


def register_chat_format(name: str) -> Callable[[_FormatterT], _FormatterT]:
    """Decorates a formatter, which `chat_format=name` then chooses."""

    def register(formatter: _FormatterT) -> _FormatterT:
        registered_handlers[name] = FormatterHandler(formatter)
        return formatter

    return register


def register_chat_completion_handler(name: str) -> Callable[[_HandlerT], _HandlerT]:
    """Decorates a handler, which `chat_format=name` then chooses."""

    def register(handler: _HandlerT) -> _HandlerT:
        registered_handlers[name] = handler
        return handler

    return register


def get_chat_completion_handler(name: str) -> ChatHandler:
    handlers = {key: FormatterHandler(each) for key, each in NAMED_FORMATS.items()}
    handlers |= {key: FormatterHandler(None, key) for key in OWN_FORMAT_NAMES}
    if name not in (known := handlers | registered_handlers):
        raise UnsupportedFeatureError(
            f"The chat format {name!r} is not supported. Choose from: {', '.join(known)}"
        )
    return known[name]


def hf_tokenizer_config_to_chat_formatter(
    tokenizer_config: Mapping[str, Any], add_generation_prompt: bool = True
) -> Jinja2ChatFormatter:
    """From the contents of a `tokenizer_config.json`."""
    return Jinja2ChatFormatter(*template_in(tokenizer_config), add_generation_prompt)


def hf_tokenizer_config_to_chat_completion_handler(
    tokenizer_config: Mapping[str, Any], add_generation_prompt: bool = True
) -> ChatHandler:
    formatter = hf_tokenizer_config_to_chat_formatter(tokenizer_config, add_generation_prompt)
    return formatter.to_chat_handler()


def hf_autotokenizer_to_chat_formatter(
    pretrained_model_name_or_path: str | os.PathLike[str],
) -> Jinja2ChatFormatter:
    """With the template of a tokenizer that transformers can load."""
    return hf_tokenizer_config_to_chat_formatter(pretrained_config(pretrained_model_name_or_path))


def hf_autotokenizer_to_chat_completion_handler(
    pretrained_model_name_or_path: str | os.PathLike[str],
) -> ChatHandler:
    return hf_autotokenizer_to_chat_formatter(pretrained_model_name_or_path).to_chat_handler()
