"""The chat template of a tokenizer of the `transformers` package."""

import os
from collections.abc import Mapping
from typing import Any

from surefoot.errors import ChatTemplateError, InvalidArgumentError


def template_in(tokenizer_config: Mapping[str, Any]) -> tuple[str, str, str]:
    """From the contents of a `tokenizer_config.json`: the template, its EOS and its BOS."""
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
    return template, eos, bos


def pretrained_config(name: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        from transformers import AutoTokenizer
    except ImportError as error:
        raise ImportError("This needs transformers: pip install transformers") from error

    tokenizer = AutoTokenizer.from_pretrained(name)
    return {key: getattr(tokenizer, key) for key in ("chat_template", "eos_token", "bos_token")}


def _token_text(token: object) -> str:
    return str((token.get("content") if isinstance(token, Mapping) else token) or "")
