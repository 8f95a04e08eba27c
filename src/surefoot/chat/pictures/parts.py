"""Lets a template place pictures itself, in the turns where it can.

There it is given a list of parts, as transformers would give it, and what it writes for each
picture becomes that picture's tag again. In any other turn the tags stay in the text.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from surefoot.chat.derivation import probes
from surefoot.chat.derivation.habits import Habits
from surefoot.chat.markers import without_spelling
from surefoot.chat.messages import Message
from surefoot.chat.picture_tags import TAG, divided, tag
from surefoot.chat.templates.families.base import FamilyFormat
from surefoot.chat.templates.formatters import (
    ChatFormatter,
    ChatFormatterResponse,
    TemplateFormatter,
)
from surefoot.errors import ChatTemplateError
from surefoot.vision.families.base import Spelling

PartMaker = Callable[[int], Message]


def _unnamed(index: int) -> Message:
    """The template writes its placeholder."""
    return {"type": "image"}


def _named(index: int) -> Message:
    """The template writes the URL, as those of llama-cpp-python's handlers do."""
    return {"type": "image_url", "image_url": {"url": tag(index)}}


class PictureParts:
    def __init__(self, prober: probes.Prober, habits: Habits) -> None:
        self._prober, self._habits = prober, habits
        self._part_maker = functools.lru_cache(maxsize=16)(self._find_part_maker)

    def around(self, formatter: ChatFormatter, spelling: Spelling) -> ChatFormatter:
        """One that takes messages with tags, and gives a prompt with tags."""
        return functools.partial(self._render, formatter, spelling)

    def _render(
        self, formatter: ChatFormatter, spelling: Spelling, /, **arguments: Any
    ) -> ChatFormatterResponse:
        is_template = isinstance(formatter, TemplateFormatter)
        arguments = without_spelling(arguments, spelling.placeholder)
        unnamed: list[int] = []
        for message in arguments["messages"]:
            if not TAG.search(message["content"] or ""):
                continue
            parts = divided(message["content"])
            make = self._part_maker(message["role"], spelling.placeholder) if is_template else None
            if make:
                message["content"] = _as_parts(parts, make)
                unnamed += (each for each in parts if make is _unnamed and isinstance(each, int))
            else:
                trims = spelling.trims and isinstance(formatter, FamilyFormat)
                message["content"] = _as_text(parts, spelling._replace(trims=trims))
        rendered = formatter(**arguments)
        if not unnamed:
            return rendered
        first, *rest = rendered.prompt.split(spelling.placeholder)
        if len(rest) != len(unnamed):
            raise ChatTemplateError(
                f"The model's chat template has {len(rest)} places for {len(unnamed)} pictures: "
                "put them in the user's turns, or pass a chat_format"
            )
        tagged = (tag(index) + text for index, text in zip(unnamed, rest, strict=True))
        return replace(rendered, prompt=first + "".join(tagged))

    def _find_part_maker(self, role: str, placeholder: str) -> PartMaker | None:
        """None if the template would refuse, lose or misprint a part in that role."""
        if "image" not in self._prober.source:
            return None
        for make, written in ((_unnamed, placeholder), (_named, tag(0))):
            content = _as_parts([probes.VALUES[1], 0, probes.KEYS[1]], make)
            prompt = self._prober.prompt(self._habits.styled(_conversation(role, content)))
            is_whole = probes.VALUES[1] in prompt and probes.KEYS[1] in prompt
            is_dumped = "'image_url'" in prompt or '"image_url"' in prompt
            if is_whole and not is_dumped and prompt.count(written) == 1:
                return make
        return None


def _conversation(role: str, content: list[Message]) -> list[Message]:
    said = {"role": role, "content": content}
    if role == "tool":
        return [probes.ASKING, probes.calling(probes.ARGUMENTS), {**probes.results()[0], **said}]
    if role == "assistant":
        return [probes.ASKING, said, probes.ASKING]
    return [said] if role == "user" else [said, probes.ASKING]


def _as_parts(parts: Sequence[str | int], make: PartMaker) -> list[Message]:
    return [make(p) if isinstance(p, int) else {"type": "text", "text": p} for p in parts]


def _as_text(parts: Sequence[str | int], spelling: Spelling) -> str:
    if spelling.trims:
        parts = [part.strip() if isinstance(part, str) else part for part in parts]
    if spelling.leads:
        texts = (part for part in parts if isinstance(part, str))
        parts = [*(part for part in parts if isinstance(part, int)), "\n".join(texts)]
    return "".join(tag(part) + spelling.gap if isinstance(part, int) else part for part in parts)
