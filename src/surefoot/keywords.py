"""The keywords of the completion methods, for type checkers. A test holds them to the methods."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from surefoot.generation.request import LogitsProcessor, StoppingCriteria
from surefoot.llama_grammar import LlamaGrammar

Stop = str | Sequence[str] | None
Processors = LogitsProcessor | Sequence[LogitsProcessor] | None
Criteria = StoppingCriteria | Sequence[StoppingCriteria] | None
Bias = Mapping[int, float] | Mapping[str, float] | None
Json = Mapping[str, Any]


class _Shared(TypedDict, total=False):
    max_tokens: int | None
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    tfs_z: float
    repeat_penalty: float
    frequency_penalty: float
    presence_penalty: float
    mirostat_mode: int
    mirostat_tau: float
    mirostat_eta: float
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
