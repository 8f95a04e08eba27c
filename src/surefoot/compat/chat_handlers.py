"""Makes and registers chat handlers, as llama-cpp-python does."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from surefoot.chat.templates.formatters import ChatFormatter, TemplateFormatter
from surefoot.chat.templates.named_formats import NAMED_FORMATS
from surefoot.errors import ChatTemplateError, InvalidArgumentError, UnsupportedFeatureError
from surefoot.model.chatting import ChatHandler, FormatterHandler, registered_handlers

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
    if name not in (known := handlers | registered_handlers):
        raise UnsupportedFeatureError(
            f"The chat format {name!r} is not supported. Choose from: {', '.join(known)}"
        )
    return known[name]


def hf_tokenizer_config_to_chat_formatter(
    tokenizer_config: Mapping[str, Any], add_generation_prompt: bool = True
) -> Jinja2ChatFormatter:
    """From the contents of a `tokenizer_config.json`."""
    if not isinstance(tokenizer_config, Mapping):
        raise InvalidArgumentError(f"tokenizer_config must be a dict, not {tokenizer_config!r}")
    template = tokenizer_config.get("chat_template")
    if isinstance(template, list):
        template = {each.get("name"): each.get("template") for each in template}
    if isinstance(template, Mapping):
        template = template.get("default")
    if not template or not isinstance(template, str):
        raise ChatTemplateError("The tokenizer has no default chat_template")
    eos, bos = (_token_text(tokenizer_config.get(name)) for name in ("eos_token", "bos_token"))
    return Jinja2ChatFormatter(template, eos, bos, add_generation_prompt)


def hf_tokenizer_config_to_chat_completion_handler(
    tokenizer_config: Mapping[str, Any], add_generation_prompt: bool = True
) -> ChatHandler:
    formatter = hf_tokenizer_config_to_chat_formatter(tokenizer_config, add_generation_prompt)
    return formatter.to_chat_handler()


def hf_autotokenizer_to_chat_formatter(
    pretrained_model_name_or_path: str | os.PathLike[str],
) -> Jinja2ChatFormatter:
    """With the template of a tokenizer that transformers can load."""
    try:
        from transformers import AutoTokenizer
    except ImportError as error:
        raise ImportError("This needs transformers: pip install transformers") from error

    tokenizer = AutoTokenizer.from_pretrained(pretrained_model_name_or_path)
    names = ("chat_template", "eos_token", "bos_token")
    return hf_tokenizer_config_to_chat_formatter({n: getattr(tokenizer, n) for n in names})


def hf_autotokenizer_to_chat_completion_handler(
    pretrained_model_name_or_path: str | os.PathLike[str],
) -> ChatHandler:
    return hf_autotokenizer_to_chat_formatter(pretrained_model_name_or_path).to_chat_handler()


def _token_text(token: object) -> str:
    return str((token.get("content") if isinstance(token, Mapping) else token) or "")
