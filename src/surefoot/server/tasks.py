"""What a protocol can ask of a worker: the core's requests, and some that need only a tokenizer."""

from dataclasses import dataclass

from surefoot.model.requests import ChatRequest, CompletionRequest, EmbedRequest, RankRequest

PROMPT_LOOKUP = "prompt-lookup-decoding"  # The `draft_model` that is no model.


@dataclass(frozen=True)
class Tokenize:
    text: str
    only_counts: bool = False


@dataclass(frozen=True)
class Detokenize:
    tokens: list[int]


@dataclass(frozen=True)
class CountPrompt:
    request: ChatRequest


@dataclass(frozen=True)
class Rank:
    request: RankRequest
    as_probabilities: bool


Generate = CompletionRequest | ChatRequest
Task = Generate | EmbedRequest | Rank | Tokenize | Detokenize | CountPrompt
