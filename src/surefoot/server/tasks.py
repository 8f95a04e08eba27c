"""What either protocol asks of a model, as plain data that any worker can take up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from surefoot.native.handles import Floats
from surefoot.scheduler.logprobs import ScoredToken

PROMPT_LOOKUP = "prompt-lookup-decoding"  # The `draft_model` that is no model.


@dataclass(frozen=True)
class Generate:
    """Gives a response in the library's shape or, with the option `stream`, its chunks."""

    # Of `create_chat_completion` if they have `messages`. Otherwise of `create_completion`, and any
    # `response_format`.
    options: dict[str, Any]
    usual: Mapping[str, Any] = field(default_factory=dict)  # Where the model's file is silent too.
    grammar: str | None = None  # GBNF.
    min_tokens: int = 0
    ignores_end: bool = False
    text_bias: dict[str, float] = field(default_factory=dict)  # Of each text's tokens.
    penalty_window: int | None = None
    earlier_tokens: tuple[int, ...] = ()  # An exchange that the prompt follows.
    drops_old_turns: bool = False  # Of a conversation that outgrows the context.
    only_echoes: bool = False
    logprobs_share: float = 1  # Of those that one request may hold.
    is_gathered: bool = False  # Its chunks become one answer.


@dataclass(frozen=True)
class Embed:
    """Gives `Measured` vectors, which are not normalised."""

    inputs: list[str] | list[list[int]]
    truncate: bool | None


@dataclass(frozen=True)
class Rank:
    """Gives `Measured` scores."""

    query: str
    documents: list[str]
    truncate: bool | None
    longest_document: int | None = None  # In tokens. The rest of each is left out.


@dataclass(frozen=True)
class Tokenize:
    text: str


@dataclass(frozen=True)
class Detokenize:
    tokens: list[int]


Task = Generate | Embed | Rank | Tokenize | Detokenize


class Measured(NamedTuple):
    values: Floats  # A vector or a score for each input.
    token_count: int


@dataclass
class Progress:
    """How far a reply has come. With its task, this is all that another worker needs to go on."""

    prompt: list[int] = field(default_factory=list)  # A template may print the time of day.
    scored_prompt: list[ScoredToken] = field(default_factory=list)
    delivered: list[int] = field(default_factory=list)
    scored: list[ScoredToken] = field(default_factory=list)
    mirostat_mus: list[float] = field(default_factory=list)
    chunk_count: int = 0

    def add(self, gain: "Progress") -> None:
        self.prompt += gain.prompt
        self.scored_prompt += gain.scored_prompt
        self.delivered += gain.delivered
        self.scored += gain.scored
        self.mirostat_mus += gain.mirostat_mus
        self.chunk_count += gain.chunk_count
