"""The ways in which models mark off their reasoning."""

from dataclasses import dataclass

from surefoot.chat.markers import Markers


@dataclass(frozen=True)
class Thinking:
    opener: str
    closer: str
    label: str = ""  # Follows the opener.

    def is_open_in(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.opener + self.label)

    def is_over_in(self, prompt: str) -> bool:
        """Templates switch reasoning off by writing an empty thought."""
        return prompt.rstrip().endswith(self.closer)


_STYLES = (
    Thinking("<think>", "</think>"),
    Thinking("<|channel>", "<channel|>", label="thought"),
    Thinking("[THINK]", "[/THINK]"),
)


def find_thinking(source: str, prompt: str, markers: Markers) -> Thinking | None:
    """From a model that is not known to reason, `<think>` is text like any other."""
    named = (s for s in _STYLES if s.is_open_in(prompt) or s.closer in source)
    in_vocabulary = (s for s in _STYLES if markers.token(s.closer) is not None)
    return next(named, None) or next(in_vocabulary, None)
