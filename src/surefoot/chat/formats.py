"""Chooses a model's chat template."""

from collections.abc import Mapping

from surefoot.errors import UnsupportedFeatureError

FILE_DEFAULT = "chat_template.default"
FALLBACK = "llama-2"

_BUILT_IN = {
    "chatml": (
        "{% for message in messages %}"
        "{{ '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}"
        "{% endfor %}"
        "{{ '<|im_start|>assistant\n' }}"
    ),
    "llama-2": (
        "{% set system = messages | selectattr('role', 'eq', 'system') | list %}"
        "{% for message in messages if message.role != 'system' %}"
        "{% if message.role == 'assistant' %}{{ ' ' + message.content + ' ' + eos_token }}"
        "{% else %}{{ bos_token + '[INST] ' }}"
        "{% if loop.first and system %}"
        "{{ '<<SYS>>\n' + system | join('\n', 'content') + '\n<</SYS>>\n\n' }}"
        "{% endif %}"
        "{{ message.content + ' [/INST]' }}"
        "{% endif %}"
        "{% endfor %}"
    ),
}

# What closes a turn, in the formats where that is not the model's EOS.
TURN_ENDS = {"chatml": "<|im_end|>"}


def chat_templates(metadata: Mapping[str, str]) -> dict[str, str]:
    """Sources by `chat_format` name: the file's own, then the built-in ones."""
    templates = {
        key.removeprefix("tokenizer."): source
        for key, source in metadata.items()
        if key.startswith("tokenizer.chat_template.")
    }
    if source := metadata.get("tokenizer.chat_template"):
        templates[FILE_DEFAULT] = source
    return templates | _BUILT_IN


def find_template(templates: Mapping[str, str], chat_format: str) -> str:
    if chat_format not in templates:
        raise UnsupportedFeatureError(
            f"The chat format {chat_format!r} is not supported. Leave chat_format out to use the "
            f"model's own template, or choose from: {', '.join(templates)}"
        )
    return templates[chat_format]
