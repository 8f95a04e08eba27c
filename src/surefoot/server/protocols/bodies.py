"""What the request bodies of all protocols have in common, limits included."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from surefoot.server.durations import seconds
from surefoot.server.protocols.large_pictures import put_back
from surefoot.server.protocols.other_fields import Refusals, Spellings, respelled
from surefoot.server.refusals import RefusalError
from surefoot.util.unicode import mended

# Parsed, a few bytes of JSON can take a hundred times their size. A key counts as a value.
MOST_VALUES, MOST_CONTAINERS = 1 << 20, 1 << 17
MOST_DEPTH = 64  # Of arrays and objects, in the whole body.
MOST_SCHEMA_BYTES = 1 << 20  # Of a schema, a grammar, or a list of tools.
MOST_INPUTS = 2048
_PIECE_BYTES = 1 << 18  # Finding a piece's strings takes five times its size.

Json = dict[str, Any]

_T = TypeVar("_T")
# Otherwise pydantic describes the fault of every item, in a thousand bytes each.
Items = Annotated[list[_T], Field(fail_fast=True)]


def check_complexity(body: bytes) -> None:
    """Before the body is parsed."""
    if len(body) > MOST_CONTAINERS and _is_complex([body]) and _is_complex(_outside_strings(body)):
        raise RefusalError(
            400,
            f"The body has more than the limit of {MOST_VALUES} values, or of {MOST_CONTAINERS} "
            "arrays and objects: send less at a time",
        )


def _is_complex(pieces: Iterable[bytes]) -> bool:
    containers = values = 0
    for piece in pieces:
        containers += piece.count(b"[") + piece.count(b"{")
        values += piece.count(b",") + piece.count(b":")
    return containers > MOST_CONTAINERS or values > MOST_VALUES


def _outside_strings(body: bytes) -> Iterator[bytes]:
    unescaped = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    was_in_string = False
    for start in range(0, len(unescaped), _PIECE_BYTES):
        codes = unescaped[start : start + _PIECE_BYTES]
        is_in_string = np.logical_xor.accumulate(codes == ord('"')) ^ was_in_string
        was_in_string = is_in_string[-1]
        yield codes[~is_in_string].tobytes()


def check_size(value: Any) -> Any:
    if len(json.dumps(value)) > MOST_SCHEMA_BYTES:
        raise ValueError(f"it is larger than the limit of {MOST_SCHEMA_BYTES} bytes")
    return value


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat().replace("+00:00", "Z")


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Bounded = AfterValidator(check_size)


class Fields(BaseModel):
    """Unknown fields are ignored, since clients send many, unless they would change the answer."""

    spellings: ClassVar[Spellings] = {}
    refusals: ClassVar[Refusals] = {}

    @model_validator(mode="before")
    @classmethod
    def _as_our_own(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return respelled(cls.rearranged(given), cls.model_fields, cls.spellings, cls.refusals)

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        """For fields that clients put in another place."""
        return given


class Body(Fields):
    model: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _checked_and_mended(cls, given: Any) -> Any:
        level = [given] if isinstance(given, dict) else []
        for _ in range(MOST_DEPTH):
            values = (v for each in level for v in (each.values() if type(each) is dict else each))
            level = [value for value in values if type(value) in (dict, list)]
        if level:
            raise ValueError(f"it is nested deeper than the limit of {MOST_DEPTH} levels")
        return _all_mended(given) if isinstance(given, dict) else given


# As [{"id": 0, "scale": 0.5}]. The entries are checked against the model's adapters.
AdapterScales = Annotated[Items[Json], Field(max_length=1024)]


class LoadingBody(Body):
    """Of a route that runs a model."""

    keep_alive: Annotated[float, BeforeValidator(seconds)] | None = None


def _all_mended(value: Any) -> Any:
    """A client that cuts text by UTF-16 units leaves half an emoji, and resends it every turn."""
    if isinstance(value, str):
        return mended(put_back(value))
    if isinstance(value, dict):
        return {_all_mended(key): _all_mended(item) for key, item in value.items()}
    return list(map(_all_mended, value)) if isinstance(value, list) else value


def refusal_of(faults: Sequence[Any]) -> RefusalError:
    """From pydantic's. Of a union's branches, the one that got furthest explains best."""
    fault = max(faults, key=lambda each: len(each["loc"]))
    if fault["type"] == "json_invalid":
        return RefusalError(400, f"The body is not valid JSON: {fault['ctx']['error']}")
    steps = [str(step) for step in fault["loc"] if step != "body" and "[" not in str(step)]
    place, message = ".".join(steps) or "request body", fault["msg"].removeprefix("Value error, ")
    return RefusalError(400, f"Bad {place}: {message}", param=steps[0] if steps else None)


def as_parts(content: Iterable[str | Json]) -> list[Json]:
    return [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]


def with_system(system: str, messages: list[Json]) -> list[Json]:
    """Some clients send it beside the messages, and some of those among them too."""
    prompts = (each for each in messages if each.get("role") in ("system", "developer"))
    if not system or any(system in _texts(each) for each in prompts):
        return messages
    return [{"role": "system", "content": system}, *messages]


def _texts(message: Json) -> str:
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    return "".join(str(part.get("text") if isinstance(part, dict) else part) for part in parts)


def thinking_variables(effort: bool | str | None) -> Json:
    """The names by which chat templates know it."""
    if effort is None:
        return {}
    if isinstance(effort, bool) or effort == "none":
        return {"enable_thinking": effort is True}
    return {"enable_thinking": True, "reasoning_effort": effort}


def _as_switch(thinking: Any) -> Any:
    """From the objects of Anthropic, OpenAI and OpenRouter, whose budgets are only targets."""
    if not isinstance(thinking, dict):
        return thinking
    budget = thinking.get("budget_tokens", thinking.get("max_tokens"))
    if thinking.get("type") == "disabled" or thinking.get("enabled") is False or budget == 0:
        return False
    is_on = budget or thinking.get("type") or thinking.get("enabled")
    return thinking.get("effort") or (True if is_on else None)


# On or off, an effort, or an object that holds either.
Switch = Annotated[bool | str | None, BeforeValidator(_as_switch)]


class ThinkingFields(Fields):
    """The thinking switch, in every common spelling."""

    thinking_budget: int | None = None
    reasoning_effort: str | None = None
    reasoning: Switch = None
    thinking: Switch = None
    think: Switch = None
    enable_thinking: Switch = None
    include_reasoning: bool = True
    chat_template_kwargs: Json = {}

    @model_validator(mode="before")
    @classmethod
    def _note_exclusion(cls, given: Any) -> Any:
        reasoning = given.get("reasoning") if isinstance(given, dict) else None
        is_excluded = isinstance(reasoning, dict) and reasoning.get("exclude") is True
        return given | {"include_reasoning": False} if is_excluded else given

    def template_variables(self) -> Json:
        """Of switches that disagree, the one that is nearer to the template counts."""
        variables: Json = {}
        if (budget := self.thinking_budget) is not None and budget >= 0:
            variables = {"enable_thinking": budget > 0, "thinking_budget": budget}
        switches = [self.reasoning_effort, self.reasoning, self.thinking, self.think]
        switches.append(self.enable_thinking)
        if isinstance(own := self.chat_template_kwargs.get("thinking"), bool):
            switches.append(own)
        for switch in switches:
            variables |= thinking_variables(switch)
        if variables.get("enable_thinking") is False:
            variables = thinking_variables(False)
        return variables | self.chat_template_kwargs
