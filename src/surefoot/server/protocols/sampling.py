"""The sampling fields of both protocols, and of Ollama's Modelfiles."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from surefoot.errors import ModelFileError
from surefoot.model.sampling_defaults import samplers_left_out
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.bodies import Fields, Items, Json, Stops, refusal_of
from surefoot.server.protocols.other_fields import SAMPLING_REFUSALS, SAMPLING_SPELLINGS
from surefoot.server.tasks import Generate


def _as_names(samplers: Any) -> Any:
    return samplers.split(";") if isinstance(samplers, str) else samplers


class Sampled(Fields):
    """None leaves a value to the model."""

    spellings = SAMPLING_SPELLINGS
    refusals = SAMPLING_REFUSALS

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    typical_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    mirostat_mode: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None
    samplers: Annotated[Items[str], Field(max_length=32), BeforeValidator(_as_names)] = []
    seed: int | None = None
    max_tokens: int | None = None
    min_tokens: Annotated[int, Field(ge=0)] = 0
    ignore_eos: bool = False
    stop: Stops = []


def sampled_task(entry: Entry, body: Sampled, usual: Mapping[str, Any]) -> Generate:
    """It has no prompt yet. The request beats the Modelfile, that the model's file, and that the
    protocol's `usual` values."""
    given = body.model_dump(
        include=set(Sampled.model_fields), exclude_unset=True, exclude_none=True
    )
    options = _parameters(entry) | given
    if samplers := options.pop("samplers", None):
        options |= samplers_left_out(samplers)
    return Generate(
        min_tokens=options.pop("min_tokens", 0),
        ignores_end=options.pop("ignore_eos", False),
        penalty_window=options.pop("repeat_last_n", None),
        options=options,
        usual=usual,
    )


def _parameters(entry: Entry) -> Json:
    if not (parameters := entry.modelfile.parameters):
        return {}
    # Ollama has retired these, so they do nothing where the Modelfile was tried.
    current = {name: parameters[name] for name in parameters.keys() - SAMPLING_REFUSALS.keys()}
    try:
        return Sampled.model_validate(current).model_dump(exclude_unset=True)
    except ValidationError as error:
        raise ModelFileError(
            f"The parameters of {entry.name} cannot be used. {refusal_of(error.errors())}"
        ) from None
