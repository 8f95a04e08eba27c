"""Chooses the formatter that a `chat_format` names."""

from collections.abc import Mapping

from surefoot.chat.formatters import ChatFormatter, template_formatter
from surefoot.chat.markers import Markers
from surefoot.chat.named_formats import NAMED_FORMATS
from surefoot.errors import ModelWarning, UnsupportedFeatureError
from surefoot.warn import warn

FILE_DEFAULT = "chat_template.default"
FILE_TOOL_USE = "chat_template.tool_use"
FALLBACK = "llama-2"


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
    if chat_format not in (names := [*templates, *NAMED_FORMATS]):
        raise UnsupportedFeatureError(
            f"The chat format {chat_format!r} is not supported. Leave chat_format out to use the "
            f"model's own template, or choose from: {', '.join(names)}"
        )


def find_formatter(
    templates: Mapping[str, str], chat_format: str | None, markers: Markers, *, has_tools: bool
) -> ChatFormatter:
    if has_tools and (chat_format or FILE_DEFAULT) == FILE_DEFAULT and FILE_TOOL_USE in templates:
        chat_format = FILE_TOOL_USE
    if not chat_format and FILE_DEFAULT not in templates:
        warn(
            "The model has no chat template, so it may be a base model that cannot chat. "
            f"Using the {FALLBACK} format; pass chat_format to choose",
            ModelWarning,
        )
        chat_format = FALLBACK
    check_format(templates, chat_format := chat_format or FILE_DEFAULT)
    if chat_format in templates:
        return template_formatter(templates[chat_format], markers.eos, markers.bos)
    return NAMED_FORMATS[chat_format]
