"""OpenAI's request bodies. The library checks what they leave open."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt, model_validator
from typing_extensions import Self

from surefoot.server.protocols.bodies import (
    MOST_INPUTS,
    AdapterScales,
    Bounded,
    Fields,
    Items,
    Json,
    LoadingBody,
    ThinkingFields,
)
from surefoot.server.protocols.continuing import ContinuingFields
from surefoot.server.protocols.other_fields import RETRIEVAL_REFUSALS, THINKING_SPELLINGS, misplaced
from surefoot.server.protocols.sampling import Sampled, TopCount


def _as_batch(value: Any) -> Any:
    is_tokens = isinstance(value, list) and value and isinstance(value[0], int)
    return [value] if isinstance(value, str) or is_tokens else value


def _text_of(document: Any) -> Any:
    return document.get("text") if isinstance(document, dict) else document


def _as_biases(biases: Any) -> Any:
    """Stops at the first fault, which pydantic does only in lists."""
    if isinstance(biases, dict) and any(type(each) not in (int, float) for each in biases.values()):
        raise ValueError("each bias must be a number")
    return biases


# A text, token ids, or a list of either.
Inputs = Annotated[
    Items[str] | Items[Items[StrictInt]],
    Field(min_length=1, max_length=MOST_INPUTS),
    BeforeValidator(_as_batch),
]


class StreamOptions(Fields):
    include_usage: bool = False


class AdaptedBody(LoadingBody):
    lora: AdapterScales = []  # Empty makes no choice.


class GenerationBody(AdaptedBody, Sampled):
    spellings = {**Sampled.spellings, "n_cmpl": "n", "guided_json": "json_schema"}
    refusals = {**Sampled.refusals, **misplaced("format", "use response_format")}

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    max_completion_tokens: int | None = None
    n: int = Field(1, ge=1, le=128)
    best_of: int = 1
    grammar: Annotated[str, Bounded] = ""
    json_schema: Annotated[Json, Bounded] | None = None
    response_format: Annotated[Json, Bounded] | None = None
    logit_bias: Annotated[dict[str, float], BeforeValidator(_as_biases)] = {}
    logit_bias_type: Literal["input_ids", "tokens"] = "input_ids"
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        """Clients that also speak to Ollama send its `options`."""
        if not isinstance(options := given.get("options"), dict):
            return given
        return options | {name: value for name, value in given.items() if value is not None}

    @model_validator(mode="after")
    def _merge(self) -> Self:
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        if (schema := self.json_schema) is None:
            return self
        if self.response_format not in (None, {"type": "text"}, {"type": "json_object"}):
            raise ValueError("json_schema and response_format both give a format: send only one")
        described = schema if "schema" in schema else {"schema": schema}
        self.response_format = {"type": "json_schema", "json_schema": described}
        return self


class CompletionBody(GenerationBody):
    refusals = {
        **GenerationBody.refusals,
        **misplaced("messages system system_prompt tools functions", "use /v1/chat/completions"),
    }

    prompt: Inputs
    suffix: str | None = None
    echo: bool = False
    logprobs: TopCount | None = None


class ChatBody(GenerationBody, ThinkingFields, ContinuingFields):
    spellings = {**GenerationBody.spellings, **THINKING_SPELLINGS, "system_prompt": "system"}
    refusals = {**GenerationBody.refusals, **misplaced("prompt suffix echo", "use /v1/completions")}

    messages: Items[Json] = Field(min_length=1)
    system: str = ""
    tools: Annotated[Items[Json], Bounded] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool = True
    functions: Annotated[Items[Json], Bounded] | None = None
    function_call: str | Json | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0


class EmbeddingBody(AdaptedBody):
    spellings = {"output_dimension": "dimensions", "truncation": "truncate"}
    refusals = RETRIEVAL_REFUSALS

    input: Inputs
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, ge=1)
    normalize: bool = True
    truncate: bool | None = None
    prompt_name: str | None = None


class RerankBody(AdaptedBody):
    spellings = {"top_k": "top_n", "texts": "documents", "truncation": "truncate"}
    refusals = RETRIEVAL_REFUSALS

    query: str
    documents: Items[Annotated[str, BeforeValidator(_text_of)]] = Field(max_length=MOST_INPUTS)
    top_n: int | None = Field(None, ge=1)
    return_documents: bool = False
    raw_scores: bool = False
    truncate: bool | None = None
    max_tokens_per_doc: int | None = Field(None, ge=1)


class TokenizeBody(LoadingBody):
    input: str


class DetokenizeBody(LoadingBody):
    tokens: Items[StrictInt]
