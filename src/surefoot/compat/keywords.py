"""The keywords of the completion methods, for type checkers. A test holds them to the methods."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from surefoot.llama_grammar import LlamaGrammar
from surefoot.scheduler.request import LogitsProcessor, StoppingCriteria

Stop = str | Sequence[str] | None
Processors = LogitsProcessor | Sequence[LogitsProcessor] | None
Criteria = StoppingCriteria | Sequence[StoppingCriteria] | None
Bias = Mapping[int, float] | Mapping[str, float] | None
Json = Mapping[str, Any]
Prompt = str | Sequence[int] | Sequence[Json]
Choices = Iterable[str | Sequence[int]]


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


class CompletionKeywords(_Shared, total=False):
    suffix: str | None
    logprobs: int | None
    echo: bool
    stopping_criteria: Criteria


class ChatKeywords(_Shared, total=False):
    functions: Sequence[Json] | None
    function_call: str | Json | None
    tools: Sequence[Json] | None
    tool_choice: str | Json | None
    response_format: Json | None
    logprobs: bool | None
    top_logprobs: int | None
    parallel_tool_calls: bool
    chat_template_kwargs: Json | None
