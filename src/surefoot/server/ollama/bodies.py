"""Ollama's request bodies."""

from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field, StrictInt

from surefoot.server import spellings
from surefoot.server.bodies import (
    MOST_INPUTS,
    Body,
    Bounded,
    Fields,
    Json,
    Stops,
    TopCount,
    listed,
)


def _as_schema(format: Any) -> Any:
    if isinstance(format, str) and format not in ("", "json"):
        raise ValueError('it must be "json" or a JSON schema')
    return {"type": "object"} if format == "json" else format or None


class Sampled(Fields):
    """These go to the library as they are. The defaults are Ollama's."""

    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.9
    min_p: float = 0.0
    typical_p: float = 1.0
    repeat_penalty: float = 1.1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    mirostat_tau: float = 5.0
    mirostat_eta: float = 0.1
    seed: int | None = None
    stop: Stops = []


class Options(Sampled):
    mirostat: int = 0
    repeat_last_n: int = 64
    num_predict: int = -1
    num_ctx: int = 0


class NamingBody(Body):
    model: str | None = Field(None, validation_alias=AliasChoices("model", "name"))


class PullBody(NamingBody):
    stream: bool = True


class LoadingBody(Body):
    keep_alive: Annotated[float, BeforeValidator(spellings.seconds)] | None = None


class GenerationBody(LoadingBody):
    stream: bool = True
    options: Options = Options()
    format: Annotated[Json | None, BeforeValidator(_as_schema), Bounded] = None
    think: bool | str | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0


class Message(Fields):
    role: str
    content: str = ""
    thinking: str | None = None
    images: list[Any] = []
    tool_calls: list[Json] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class ChatBody(GenerationBody):
    messages: list[Message] = []
    tools: Annotated[list[Json], Bounded] | None = None
    truncate: bool = True


class GenerateBody(GenerationBody):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: list[StrictInt] = []
    raw: bool = False
    images: list[Any] = []


class EmbedBody(LoadingBody):
    input: Annotated[list[str], Field(max_length=MOST_INPUTS), BeforeValidator(listed)] = []
    truncate: bool = True
    dimensions: int = Field(0, ge=0)


class EmbeddingsBody(LoadingBody):
    prompt: str = ""
