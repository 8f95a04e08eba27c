"""The keywords of the completion methods, for type checkers. A test holds them to the methods."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypedDict, TypeVar

from surefoot.llama_grammar import LlamaGrammar
from surefoot.model.adapter_choice import LoraChoice
from surefoot.scheduler.request import LogitsProcessor, StoppingCriteria

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class TypeAdapter(Protocol[T_co]):
    """pydantic's, which is not imported until it is needed."""

    def validate_json(self, data: str, /) -> T_co: ...


Stop = str | Sequence[str] | None
Processors = LogitsProcessor | Sequence[LogitsProcessor] | None
Criteria = StoppingCriteria | Sequence[StoppingCriteria] | None
Bias = Mapping[int, float] | Mapping[str, float] | None
Json = Mapping[str, Any]
Prompt = str | Sequence[int] | Sequence[Json]
Choices = Iterable[str | Sequence[int]]
Tools = Sequence[Json | Callable[..., Any]] | None
ToolChoice = str | Json | Callable[..., Any] | None
TypeOf = type[T] | TypeAdapter[T]
ResponseFormat = Json | TypeOf[Any] | None


class _Shared(TypedDict, total=False):
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    tfs_z: float
    repeat_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    mirostat_mode: int | None
    mirostat_tau: float | None
    mirostat_eta: float | None
    seed: int | None
    stop: Stop
    model: str | None
    logits_processor: Processors
    logit_bias: Bias
    grammar: LlamaGrammar | None
    lora: LoraChoice | None


class CompletionKeywords(_Shared, total=False):
    suffix: str | None
    logprobs: int | None
    echo: bool
    stopping_criteria: Criteria


class ChatKeywords(_Shared, total=False):
    functions: Tools
    function_call: ToolChoice
    tools: Tools
    tool_choice: ToolChoice
    response_format: ResponseFormat
    logprobs: bool | None
    top_logprobs: int | None
    parallel_tool_calls: bool
    chat_template_kwargs: Json | None
