"""The ways in which models mark off their reasoning."""

from dataclasses import dataclass

from surefoot.chat.markers import Markers
from surefoot.chat.parsing.phrases import Phrase

_LONGEST_OPENER = 200


@dataclass(frozen=True)
class Thinking:
    opener: Phrase
    closer: str

    def is_open_in(self, prompt: str) -> bool:
        ending = "".join(prompt[-_LONGEST_OPENER:].split())
        return ending.endswith("".join(self.opener).replace(" ", ""))

    def is_over_in(self, prompt: str) -> bool:
        """Templates switch reasoning off by writing an empty thought."""
        before, closer, after = prompt.rpartition(self.closer)
        is_marked = self.closer.startswith("</") or self.is_open_in(before)
        return bool(closer) and is_marked and not after.strip()


# For templates that never write a thought.
_STYLES = (
    Thinking(("<think>",), "</think>"),
    Thinking(("<|channel>", "thought"), "<channel|>"),
    Thinking(("[THINK]",), "[/THINK]"),
    Thinking(("<|inner_prefix|>",), "<|inner_suffix|>"),
)


def thinking_in_source(source: str) -> Thinking | None:
    return next((style for style in _STYLES if style.closer in source), None)


def usual_thinking(prompt: str, markers: Markers) -> Thinking | None:
    """From a model that is not known to reason, `<think>` is text like any other."""
    opened = (style for style in _STYLES if style.is_open_in(prompt))
    in_vocabulary = (style for style in _STYLES if markers.token(style.closer) is not None)
    return next(opened, None) or next(in_vocabulary, None)
