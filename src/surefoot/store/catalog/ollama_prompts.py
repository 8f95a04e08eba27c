"""Chooses how a model of Ollama's chats: as its file does, or as its Modelfile says."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

from surefoot.chat.prompter import ChatPrompter
from surefoot.chat.templates.formats import FILE_DEFAULT, chat_templates
from surefoot.chat.templates.go_templates import as_jinja, literal_text
from surefoot.chat.templates.recognition import gemma4_variant, recognise
from surefoot.errors import ChatTemplateError
from surefoot.store.catalog.details import Details, read_details, read_tokenizer
from surefoot.text.tokenizer import Tokenizer

TEMPLATE_KEY = "tokenizer.chat_template"

# By how a renderer's name begins.
_RENDERERS = {
    "gemma4-large": "gemma-4",
    "gemma4-small": "gemma-4-small",
    "qwen3-coder": "qwen-3-coder",
    "qwen3.": "qwen-3.5",
    "qwen": "qwen-3",
}

_QUESTION = "1234567890"
_PROBES = (("user",), ("system", "user", "assistant", "user"))


class Prompting(NamedTuple):
    """With none of these, the file decides."""

    chat_format: str | None = None
    template: str | None = None  # In Jinja.
    cannot_chat: str = ""  # The reason.


def prompting_of(weights: Path, template: str, renderer: str) -> Prompting:
    if not renderer and is_plain(template):
        return Prompting()
    details = read_details(weights)
    if renderer:  # Ollama then has no use for a template.
        return Prompting() if _has_template(details) else _of_renderer(renderer, details)
    if re.search(r"\{%-?\s*(for|if|set)\b", template):
        return Prompting(template=template)
    return _of_template(weights, details.modified, template)


def is_plain(template: str) -> bool:
    """Whether a template of Ollama's leaves the prompt as it is."""
    return re.fullmatch(r"\s*(\{\{-?\s*\.Prompt\s*-?\}\})?\s*", template) is not None


def _has_template(details: Details) -> bool:
    return FILE_DEFAULT in chat_templates(details.strings)


def _of_renderer(renderer: str, details: Details) -> Prompting:
    if known := next((f for start, f in _RENDERERS.items() if renderer.startswith(start)), None):
        return Prompting(known)
    if renderer.startswith("gemma4"):
        return Prompting(gemma4_variant(details.strings))
    return Prompting(cannot_chat=f"its chat format, {renderer!r}, is only in Ollama's own code")


@functools.lru_cache(maxsize=64)
def _of_template(weights: Path, modified: float, template: str) -> Prompting:
    """Most only restate their family's format, which the published one gives with better tools."""
    details, tokenizer = read_details(weights), read_tokenizer(weights)
    metadata = details.strings
    family = None if _has_template(details) else recognise(metadata, tokenizer).chat_format
    try:
        usual = _words(ChatPrompter(metadata, tokenizer), tokenizer)
    except ChatTemplateError:
        usual = None
    try:
        source = as_jinja(template)
        own = _words(ChatPrompter({TEMPLATE_KEY: source}, tokenizer), tokenizer)
    except ChatTemplateError as error:
        is_usual = usual is not None and set() < _words_in(literal_text(template)) <= usual.anywhere
        return Prompting(family) if is_usual else Prompting(cannot_chat=str(error))
    # One without any words restates nothing.
    is_usual = (
        usual is not None and set() < own.anywhere <= usual.anywhere and own.last <= usual.last
    )
    return Prompting(family) if is_usual else Prompting(template=source)


class _Words(NamedTuple):
    anywhere: set[str]
    last: set[str]  # After the last question.


def _words(prompter: ChatPrompter, tokenizer: Tokenizer) -> _Words:
    """That a format adds to plain conversations."""
    words = _Words(set(), set())
    for roles in _PROBES:
        messages = [{"role": role, "content": _QUESTION} for role in roles]
        tokens = prompter.plan(messages, chat_format=None).prompt
        prompt = tokenizer.detokenize(tokens, special=True).decode(errors="replace")
        words.anywhere.update(_words_in(prompt))
        words.last.update(_words_in(prompt.rpartition(_QUESTION)[2]))
    return words


def _words_in(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", text))
