"""The pieces of a chat reply, as they become known."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Content:
    text: str


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class CallStart:
    index: int  # Among the reply's calls.
    id: str
    name: str


@dataclass(frozen=True)
class CallArguments:
    """Joined, a finished call's texts are a JSON object."""

    index: int
    text: str


Delta = Content | Reasoning | CallStart | CallArguments
