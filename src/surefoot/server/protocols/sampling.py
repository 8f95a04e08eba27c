"""The sampling fields of every protocol."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from surefoot.errors import InvalidArgumentError
from surefoot.model.options.defaults import samplers_left_out
from surefoot.model.options.parameters import own_options
from surefoot.model.options.reply import ReplyOptions
from surefoot.server.catalog.entry import Entry
from surefoot.server.pictures import picture_bytes
from surefoot.server.protocols.bodies import Fields, Items, listed
from surefoot.server.protocols.other_fields import SAMPLING_REFUSALS, SAMPLING_SPELLINGS
from surefoot.server.tasks import Generate

_MOST_BYTES_IN_ALL = 64 << 20
# Bounded, since each is searched for after every token.
_Stop = Annotated[str, Field(max_length=1024)]
_Stops = Annotated[Items[_Stop], Field(max_length=64), BeforeValidator(listed)]
TopCount = Annotated[int, Field(ge=0, le=100)]


def _as_names(samplers: Any) -> Any:
    return samplers.split(";") if isinstance(samplers, str) else samplers


class Sampled(Fields, ReplyOptions):
    spellings = SAMPLING_SPELLINGS
    refusals = SAMPLING_REFUSALS

    samplers: Annotated[Items[str], Field(max_length=32), BeforeValidator(_as_names)] = []
    min_tokens: Annotated[int, Field(ge=0)] | None = None
    stop: _Stops | None = None


def reply_options(entry: Entry, body: Sampled) -> ReplyOptions:
    """The request beats the server's settings, which beat the Modelfile."""
    given = body.model_dump(
        include=set(Sampled.model_fields), exclude_unset=True, exclude_none=True
    )
    options = (
        own_options(entry.name, entry.modelfile).given() | entry.settings.reply_defaults() | given
    )
    if samplers := options.pop("samplers", None):
        options |= samplers_left_out(samplers)
    return ReplyOptions(**options)


def choices_of(
    requests: Sequence[Generate], sizes: Sequence[int], options: ReplyOptions, count: int
) -> list[Generate]:
    """So many of each request. They share the limit on logprobs by the sizes of their prompts."""
    if len(requests) * count > 1:
        _check_copies(requests, options, count)
    is_seeded, total_size = options.seed not in (None, -1), count * sum(sizes)
    choices = [
        replace(options, seed=(options.seed or 0) + choice) if is_seeded else options
        for choice in range(count)
    ]
    return [
        replace(request, options=each, logprobs_share=size / total_size)
        for request, size in zip(requests, sizes, strict=True)
        for each in choices
    ]


def _check_copies(requests: Sequence[Generate], options: ReplyOptions, count: int) -> None:
    """A worker reads all of each choice's request, but its pictures only once."""
    room = _MOST_BYTES_IN_ALL // count - len(requests) * len(pickle.dumps(options.stop))
    for request in requests:
        if (room := room - len(pickle.dumps(request)) + picture_bytes(request)) < 0:
            raise InvalidArgumentError(
                f"The request's size, counted for each choice, exceeds {_MOST_BYTES_IN_ALL} bytes: "
                "ask for fewer at a time"
            )
