"""What the request bodies of both protocols have in common, limits included."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from surefoot.server.refusals import RefusalError

MOST_DEPTH = 64  # Of arrays and objects, in the whole body.
MOST_SCHEMA_BYTES = 1 << 20  # Of a schema, a grammar, or a list of tools.
MOST_INPUTS = 2048
_MOST_STOPS, _LONGEST_STOP = 64, 1024  # Each is searched for after every token.

Json = dict[str, Any]


def _check_size(value: Any) -> Any:
    if len(json.dumps(value)) > MOST_SCHEMA_BYTES:
        raise ValueError(f"it is larger than the limit of {MOST_SCHEMA_BYTES} bytes")
    return value


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Bounded = AfterValidator(_check_size)
Stops = Annotated[
    list[Annotated[str, Field(max_length=_LONGEST_STOP)]],
    Field(max_length=_MOST_STOPS),
    BeforeValidator(listed),
]
TopCount = Annotated[int, Field(ge=0, le=100)]


class Fields(BaseModel):
    """Unknown fields are ignored, since clients send many, and null means the default."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class Body(Fields):
    model: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_depth(cls, given: Any) -> Any:
        level = [given] if isinstance(given, dict) else []
        for _ in range(MOST_DEPTH):
            values = (v for each in level for v in (each.values() if type(each) is dict else each))
            level = [value for value in values if type(value) in (dict, list)]
        if level:
            raise ValueError(f"it is nested deeper than the limit of {MOST_DEPTH} levels")
        return given


def refusal_of(faults: Sequence[Any]) -> RefusalError:
    """From pydantic's. Of a union's branches, the one that got furthest explains best."""
    fault = max(faults, key=lambda each: len(each["loc"]))
    if fault["type"] == "json_invalid":
        return RefusalError(400, f"The body is not valid JSON: {fault['ctx']['error']}")
    steps = [str(step) for step in fault["loc"] if step != "body" and "[" not in str(step)]
    place, message = ".".join(steps) or "request body", fault["msg"].removeprefix("Value error, ")
    return RefusalError(400, f"Bad {place}: {message}", param=steps[0] if steps else None)


def thinking_variables(effort: bool | str | None) -> Json:
    """The names by which chat templates know it."""
    if effort is None:
        return {}
    if isinstance(effort, bool) or effort == "none":
        return {"enable_thinking": effort is True}
    return {"enable_thinking": True, "reasoning_effort": effort}
