"""The body of a request for a response. The library checks what it leaves open."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, model_validator
from typing_extensions import Self

from surefoot.server.protocols.bodies import (
    Bounded,
    Fields,
    Items,
    Json,
    LoadingBody,
    ThinkingFields,
)
from surefoot.server.protocols.other_fields import THINKING_SPELLINGS, misplaced
from surefoot.server.protocols.responses.items import read_item
from surefoot.server.protocols.responses.tool_bodies import Tools
from surefoot.server.protocols.sampling import Sampled, TopCount

_MOST_ITEMS = 1 << 15  # Other requests wait while they are read, which takes some 15 us for each.


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class TextFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    schema_: Annotated[Json, Bounded] | None = None

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        """pydantic has its own use for the name."""
        return given | {"schema_": given.get("schema")}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type == "json_schema" and self.schema_ is None:
            raise ValueError("a format of type json_schema needs a schema, beside its type")
        return self

    def shown(self) -> Json:
        if self.type != "json_schema":
            return {"type": self.type}
        fields = self.model_dump(exclude_none=True, exclude={"schema_"})
        return {"name": "response", **fields, "schema": self.schema_}


class Text(Fields):
    format: TextFormat = TextFormat(type="text")
    verbosity: str | None = None  # Only a hint, which no template takes.


class CacheOptions(Fields):
    refusals = misplaced("prewarm", "send the request with max_output_tokens: 1")


class ResponseBody(LoadingBody, Sampled, ThinkingFields):
    spellings = {**Sampled.spellings, **THINKING_SPELLINGS, "max_completion_tokens": "max_tokens"}
    refusals = {
        **Sampled.refusals,
        **misplaced("background", "wait for the response, or stream it"),
        **misplaced("conversation", "send previous_response_id, or the whole conversation"),
        **misplaced("prompt", "the server has no stored prompts, so send instructions and input"),
        **misplaced("context_management", 'send truncation: "auto", or a shorter conversation'),
        **misplaced("moderation personality", "leave it out"),
        **misplaced("messages system system_prompt", "send input and instructions"),
        **misplaced("response_format json_schema guided_json format", "use text.format"),
        **misplaced("functions function_call", "use tools and tool_choice"),
        **misplaced("logprobs", 'send include: ["message.output_text.logprobs"]'),
        **misplaced("grammar logit_bias", "use /v1/chat/completions"),
        "n": (lambda count: count == 1, "send a request for each reply"),
    }

    input: Annotated[
        Items[Annotated[Any, PlainValidator(read_item)]],
        Field(max_length=_MOST_ITEMS),
        BeforeValidator(_as_items),
    ] = []
    instructions: str | None = None
    previous_response_id: str | None = Field(None, min_length=1)
    tools: Tools = []
    tool_choice: Literal["auto", "none", "required"] | Annotated[Json, Bounded] = "auto"
    parallel_tool_calls: bool = True
    text: Text = Text()
    reasoning_summary: str | None = None
    include: Items[str] = []
    top_logprobs: TopCount = 0
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    max_output_tokens: int | None = Field(None, ge=1)
    truncation: Literal["auto", "disabled"] = "disabled"
    stream: bool = False
    store: bool = True
    prompt_cache_options: CacheOptions | None = None

    # These only come back in the response.
    metadata: Annotated[Json, Bounded] = {}
    prompt_cache_key: str | None = None
    safety_identifier: str | None = None
    user: str | None = None

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        if not isinstance(reasoning := given.get("reasoning"), dict):
            return given
        summary = reasoning.get("summary") or reasoning.get("generate_summary")
        return given | {"reasoning_summary": None if summary == "none" else summary}

    @property
    def wants_logprobs(self) -> bool:
        return self.top_logprobs > 0 or "message.output_text.logprobs" in self.include

    @property
    def wants_packed_thoughts(self) -> bool:
        return "reasoning.encrypted_content" in self.include
