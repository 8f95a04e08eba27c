"""Ollama's request bodies."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt

from surefoot.server.protocols.bodies import (
    MOST_INPUTS,
    Body,
    Bounded,
    Fields,
    Items,
    Json,
    LoadingBody,
    ThinkingFields,
    listed,
)
from surefoot.server.protocols.continuing import ContinuingFields
from surefoot.server.protocols.other_fields import (
    RETRIEVAL_REFUSALS,
    SAMPLING_REFUSALS,
    THINKING_SPELLINGS,
    misplaced,
)
from surefoot.server.protocols.sampling import Sampled, TopCount


def _as_schema(format: Any) -> Any:
    if isinstance(format, str) and format not in ("", "json"):
        raise ValueError('it must be "json" or a JSON schema')
    return {"type": "object"} if format == "json" else format or None


def _as_function(tool: Json) -> Json:
    if tool.get("type") == "custom":
        raise ValueError(
            "a call here can hold only JSON: send custom tools to /v1/chat/completions"
        )
    return tool


# Digests, by names that only say what each file is.
_Blobs = Annotated[dict[str, str], Field(max_length=MOST_INPUTS)]

_OPENAIS = misplaced(
    "grammar json_schema response_format logit_bias tool_choice functions",
    "use format and tools, or the route /v1/chat/completions",
)


class Options(Sampled):
    spellings = {**Sampled.spellings, "max_completion_tokens": "max_tokens"}
    refusals = {
        **Sampled.refusals,
        **_OPENAIS,
        **misplaced(
            "format system tools template chat_template_kwargs", "put it beside options, not inside"
        ),
    }

    num_ctx: int = 0


class NamingBody(Body):
    model: str = Field(min_length=1)

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        """Ollama's command sends both fields, and leaves one of them empty."""
        return given | {"model": given.get("model") or given.get("name")}


class PullBody(NamingBody):
    stream: bool = True


class GenerationBody(LoadingBody, ThinkingFields):
    spellings = THINKING_SPELLINGS
    refusals = {**SAMPLING_REFUSALS, **_OPENAIS}

    system: str = ""
    stream: bool = True
    options: Options = Options()
    format: Annotated[Json | None, BeforeValidator(_as_schema), Bounded] = None
    logprobs: bool = False
    top_logprobs: TopCount = 0

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        """People put `temperature` and its kind beside `options`, and `think` inside."""
        if not isinstance(options := given.get("options") or {}, dict):
            return given
        strays = given.keys() & {*Options.model_fields, *Options.spellings}
        inside = {name: value for name, value in options.items() if value is not None}
        think = options.get("think") if given.get("think") is None else given["think"]
        return given | {"think": think, "options": {name: given[name] for name in strays} | inside}


class Message(Fields):
    spellings = {"reasoning_content": "thinking", "reasoning": "thinking", "name": "tool_name"}

    role: str
    content: str = ""
    thinking: str | None = None
    images: Items[str] = []
    tool_calls: Items[Json] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class CreateBody(NamingBody):
    spellings = {"from": "source", "quantization": "quantize"}
    refusals = {
        **misplaced("modelfile path", "upload blobs, and send from or files, as new clients do"),
        **misplaced("remote_host", "the server runs only its own models"),
    }

    source: str = ""
    files: _Blobs = {}
    adapters: _Blobs = {}
    quantize: str = ""
    template: str = ""
    renderer: str = ""
    system: str = ""
    license: Annotated[Items[str], BeforeValidator(listed)] = []
    parameters: Json = {}
    messages: Items[Message] = []
    stream: bool = True


class CopyBody(Body):
    source: str = Field(min_length=1)
    destination: str


class ChatBody(GenerationBody, ContinuingFields):
    refusals = {
        **GenerationBody.refusals,
        **misplaced("prompt suffix raw template context", "use /api/generate"),
        **misplaced("images", "put them in a message"),
    }

    messages: Items[Message] = []
    tools: Annotated[Items[Annotated[Json, AfterValidator(_as_function)]], Bounded] | None = None
    truncate: bool | None = None


class GenerateBody(GenerationBody):
    refusals = {**GenerationBody.refusals, **misplaced("messages tools", "use /api/chat")}

    prompt: str = ""
    suffix: str = ""
    template: str = ""
    context: Items[StrictInt] = []
    raw: bool = False
    images: Items[str] = []


class EmbedBody(LoadingBody):
    refusals = {**RETRIEVAL_REFUSALS, **misplaced("prompt", "this route's text is its input")}

    input: Annotated[Items[str], Field(max_length=MOST_INPUTS), BeforeValidator(listed)] = []
    truncate: bool | None = None
    dimensions: int = Field(0, ge=0)


class EmbeddingsBody(LoadingBody):
    refusals = {**RETRIEVAL_REFUSALS, **misplaced("input dimensions", "use /api/embed")}

    prompt: str = ""
    truncate: bool | None = None
