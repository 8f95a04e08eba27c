"""What a protocol can ask of a worker: the core's requests, and some that need only a tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass

from surefoot.model.requests import ChatRequest, CompletionRequest, EmbedRequest, RankRequest

PROMPT_LOOKUP = "prompt-lookup-decoding"  # The `draft_model` that is no model.


@dataclass(frozen=True)
class Tokenize:
    text: str
    only_counts: bool = False


@dataclass(frozen=True)
class Encode:
    """Gives the tokens, and the bytes of each if they are wanted."""

    parts: Sequence[str | int]
    add_special: bool = False  # If the first part is text.
    parse_special: bool = True
    with_pieces: bool = False


@dataclass(frozen=True)
class Detokenize:
    tokens: list[int]
    special: bool = False


@dataclass(frozen=True)
class RenderPrompt:
    request: ChatRequest


@dataclass(frozen=True)
class InfillContext:
    """Gives the tokens that show these files, by name and text, before an infill's prompt."""

    files: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Describe:
    """Gives the context's length, and the texts of BOS and EOS."""


@dataclass(frozen=True)
class CountPrompt:
    request: ChatRequest


@dataclass(frozen=True)
class Rank:
    request: RankRequest
    as_probabilities: bool


Generate = CompletionRequest | ChatRequest
Lookup = Tokenize | Encode | Detokenize | CountPrompt | RenderPrompt | InfillContext | Describe
Task = Generate | EmbedRequest | Rank | Lookup
