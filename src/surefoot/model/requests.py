"""What can be asked of a model. Without callbacks, a request is plain data that can be replayed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from surefoot.chat.templates.formatters import ChatFormatter
from surefoot.grammar.grammar import Grammar
from surefoot.model.adapter_choice import LoraChoice
from surefoot.model.options.reply import ReplyOptions
from surefoot.scheduler.logprobs import ScoredToken
from surefoot.scheduler.request import LogitsProcessor, StoppingCriteria, TokenObserver
from surefoot.scheduler.speculation.drafts import Drafter
from surefoot.state.caches import BaseLlamaCache
from surefoot.vision.pictures import Opener, inline_picture

Json = Mapping[str, Any]

PICTURE_MARK = "<__media__>"


@dataclass(kw_only=True)
class SamplingRequest:
    """How to choose tokens."""

    options: ReplyOptions = field(default_factory=ReplyOptions)
    # An interface's own usual values, for where the model's file is silent too.
    fallbacks: Json = field(default_factory=dict)
    grammar: Grammar | str | None = None  # Text is GBNF.
    logit_bias: Mapping[Any, float] = field(default_factory=dict)
    text_bias: Mapping[str, float] = field(default_factory=dict)  # Of each text's tokens.
    processors: Sequence[LogitsProcessor] = ()
    criteria: Sequence[StoppingCriteria] = ()
    on_token: TokenObserver | None = None
    lora: LoraChoice | None = None  # None is the model's own choice.


@dataclass(kw_only=True)
class ReplyRequest(SamplingRequest):
    stream: bool = False  # Otherwise every event comes at the end.
    response_format: Json | None = None
    top_logprobs: int | None = None  # How many alternatives to score. None scores nothing.
    logprobs_share: float | None = None  # Of those that one answer may hold. None is no limit.
    earlier_tokens: Sequence[int] = ()  # An exchange that the prompt follows.


@dataclass
class CompletionRequest(ReplyRequest):
    prompt: str | bytes | Sequence[int]
    suffix: str | None = None
    pictures: Sequence[object] = field(default=(), kw_only=True)  # One for each `PICTURE_MARK`.
    echo: bool = False
    only_echoes: bool = False
    names_alternatives: bool = False  # In logprobs, a control token has its name, as in a chat.


@dataclass
class ChatRequest(ReplyRequest):
    messages: Sequence[Json]
    tools: Sequence[Json] | None = None
    tool_choice: str | Json | None = None
    functions: Sequence[Json] | None = None
    function_call: str | Json | None = None
    parallel_tool_calls: bool = True
    template_kwargs: Json = field(default_factory=dict)
    continues: bool = True  # A last turn of the assistant's is carried on, not answered.
    truncate: bool = False  # A conversation that outgrows the context loses its oldest turns.
    overflow_advice: str = ""  # How the interface's user can ask for that.


@dataclass(frozen=True)
class EmbedRequest:
    inputs: Iterable[str | bytes | Sequence[int]]
    truncate: bool | None = None  # None reads a long text in windows, and False refuses it.
    normalize: bool = False
    lora: LoraChoice | None = None
    prompt_name: str | None = None  # Of the file's text to put before each input.


@dataclass(frozen=True)
class RankRequest:
    query: str | bytes
    documents: Iterable[str | bytes]
    truncate: bool | None = None
    longest_document: int | None = None  # In tokens. The rest of each is left out.
    lora: LoraChoice | None = None


@dataclass
class Progress:
    """How far a reply has come. With its request, this is all that is needed to go on."""

    # A template may print the time of day. Pictures' rows are negative, so it is not for clients.
    prompt: list[int] = field(default_factory=list)
    scored_prompt: list[ScoredToken] = field(default_factory=list)
    delivered: list[int] = field(default_factory=list)
    scored: list[ScoredToken] = field(default_factory=list)
    mirostat_mus: list[float] = field(default_factory=list)
    event_count: int = 0  # That its reader has had.

    def add(self, gain: "Progress") -> None:
        self.prompt += gain.prompt
        self.scored_prompt += gain.scored_prompt
        self.delivered += gain.delivered
        self.scored += gain.scored
        self.mirostat_mus += gain.mirostat_mus
        self.event_count += gain.event_count


@dataclass
class CallSettings:
    """What all of a model's calls share, but can be changed without loading it again."""

    chat_format: str | None
    template_kwargs: Json
    penalty_window: int
    suffix_first: bool = False
    formatter: ChatFormatter | None = None  # In place of `chat_format`.
    drafter: Drafter | None = None
    cache: BaseLlamaCache | None = None
    # In place of the file's tokenizer. It takes a text, `add_bos` and `special`.
    tokenize: Callable[[bytes, bool, bool], list[int]] | None = None
    detokenize: Callable[[list[int]], bytes] | None = None
    open_picture: Opener = inline_picture  # A server's clients must not name paths or URLs.
