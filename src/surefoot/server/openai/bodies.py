"""OpenAI's request bodies. The library checks what they leave open."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt

from surefoot.server.bodies import MOST_INPUTS, Body, Bounded, Fields, Json, Stops, TopCount


def _as_batch(value: Any) -> Any:
    is_tokens = isinstance(value, list) and value and isinstance(value[0], int)
    return [value] if isinstance(value, str) or is_tokens else value


def _text_of(document: Any) -> Any:
    return document.get("text") if isinstance(document, dict) else document


# A text, token ids, or a list of either.
Inputs = Annotated[
    list[str] | list[list[StrictInt]],
    Field(min_length=1, max_length=MOST_INPUTS),
    BeforeValidator(_as_batch),
]


class StreamOptions(Fields):
    include_usage: bool = False


class Sampled(Fields):
    """These go to the library as they are."""

    temperature: float = Field(0.8, ge=0)
    top_p: float = Field(0.95, ge=0, le=1)
    top_k: int = 40
    min_p: float = Field(0.05, ge=0, le=1)
    typical_p: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repeat_penalty: float = 1.0
    mirostat_mode: int = 0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    max_tokens: int | None = None
    stop: Stops = []
    stream: bool = False


class GenerationBody(Body, Sampled):
    n: int = Field(1, ge=1, le=128)
    seed: int | None = None
    min_tokens: int = Field(0, ge=0)
    grammar: Annotated[str, Bounded] = ""
    logit_bias: dict[str, float] = {}
    logit_bias_type: Literal["input_ids", "tokens"] = "input_ids"
    stream_options: StreamOptions = StreamOptions()


class CompletionBody(GenerationBody):
    prompt: Inputs = [""]
    suffix: str | None = None
    echo: bool = False
    logprobs: TopCount | None = None
    best_of: int = 1


class ChatBody(GenerationBody):
    messages: list[Json] = Field(min_length=1)
    max_completion_tokens: int | None = None
    tools: Annotated[list[Json], Bounded] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool = True
    functions: Annotated[list[Json], Bounded] | None = None
    function_call: str | Json | None = None
    response_format: Annotated[Json, Bounded] | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    reasoning_effort: str | None = None
    chat_template_kwargs: Json = {}


class EmbeddingBody(Body):
    input: Inputs
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)
    normalize: bool = True


class RerankBody(Body):
    query: str
    documents: list[Annotated[str, BeforeValidator(_text_of)]] = Field(max_length=MOST_INPUTS)
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = False
    truncate: bool = False


class TokenizeBody(Body):
    input: str


class DetokenizeBody(Body):
    tokens: list[StrictInt]
