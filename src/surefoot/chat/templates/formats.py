"""Chooses the formatter that a `chat_format` names."""

import functools
from collections.abc import Mapping

from surefoot.chat.markers import Markers
from surefoot.chat.templates.families import FAMILY_FORMATS
from surefoot.chat.templates.formatters import ChatFormatter, TemplateFormatter
from surefoot.chat.templates.named_formats import NAMED_FORMATS
from surefoot.errors import ChatTemplateError, UnsupportedFeatureError

FILE_DEFAULT = "chat_template.default"
FILE_TOOL_USE = "chat_template.tool_use"
# llama-cpp-python's names for a handler of pictures that uses the model's own template.
OWN_FORMAT_NAMES = ("mtmd", "gemma4")
_template_formatter = functools.lru_cache(maxsize=16)(TemplateFormatter)


def chat_templates(metadata: Mapping[str, str]) -> dict[str, str]:
    """The file's own sources, by `chat_format` name."""
    templates = {
        key.removeprefix("tokenizer."): source
        for key, source in metadata.items()
        if key.startswith("tokenizer.chat_template.")
    }
    if source := metadata.get("tokenizer.chat_template"):
        templates[FILE_DEFAULT] = source
    return templates


def check_format(templates: Mapping[str, str], chat_format: str) -> None:
    if chat_format not in (
        names := [*templates, *FAMILY_FORMATS, *NAMED_FORMATS, *OWN_FORMAT_NAMES]
    ):
        raise UnsupportedFeatureError(
            f"The chat format {chat_format!r} is not supported. Leave chat_format out to use the "
            f"model's own template, or choose from: {', '.join(names)}"
        )


def find_formatter(
    templates: Mapping[str, str], chat_format: str | None, markers: Markers
) -> ChatFormatter:
    if not chat_format:
        raise ChatTemplateError(
            "The model has no chat template, and its vocabulary shows no chat format that is "
            "known. If it is a base model, give it a prompt to continue. If it can chat, name its "
            f"chat_format, from: {', '.join([*templates, *FAMILY_FORMATS, *NAMED_FORMATS])}"
        )
    check_format(templates, chat_format)
    if chat_format in templates:
        return _template_formatter(templates[chat_format], markers.eos, markers.bos)
    return built_in_formatter(chat_format, markers.bos, markers.eos)


def built_in_formatter(name: str, bos: str, eos: str) -> ChatFormatter:
    return FAMILY_FORMATS[name](bos, eos) if name in FAMILY_FORMATS else NAMED_FORMATS[name]
