"""What a reply is sampled with where its caller says nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.model.options.reply import ReplyOptions
from surefoot.native.sampling import Sampling
from surefoot.util.interrupts import reraise_interrupt

FILE_PREFIX = "general.sampling."

USUAL = {field.name: field.default for field in fields(Sampling) if field.name != "seed"}
_USUAL_PENALTY_WINDOW = 64

# Each option's key in a file, and its type.
FILE_KEYS: dict[str, tuple[str, Any]] = {
    **{n: (o.file_key, o.kind.parse) for n, o in ReplyOptions.declared().items() if o.file_key},
    "xtc_probability": ("xtc_probability", float),
}

# The samplers in the order that they run, by llama.cpp's names, with what turns each off.
_SAMPLERS: dict[str, dict[str, float]] = {
    "penalties": {"repeat_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0},
    "top_k": {"top_k": 0},
    "typ_p": {"typical_p": 1},
    "top_p": {"top_p": 1},
    "min_p": {"min_p": 0},
    "temperature": {"temperature": 1},
}
_OTHER_NAMES = {"temp": "temperature", "typical_p": "typ_p", "typical": "typ_p", "nucleus": "top_p"}


class ReplyDefaults:
    """The first of: the value chosen for the model, its file's, and the usual one."""

    def __init__(self, metadata: Mapping[str, str], chosen: ReplyOptions) -> None:
        self._file = {
            key.removeprefix(FILE_PREFIX): value
            for key, value in metadata.items()
            if key.startswith(FILE_PREFIX)
        }
        self._chosen = chosen.given()

    def penalty_window(self) -> int:
        window = self._of_file("repeat_last_n")
        return _USUAL_PENALTY_WINDOW if window is None else int(window)

    def filled(self, options: ReplyOptions, fallbacks: Mapping[str, Any]) -> ReplyOptions:
        """With every sampling option set. An interface may have usual values of its own."""
        values = self._chosen | options.given()
        if self._file:
            values = self._from_file([name for name in USUAL if name not in values]) | values
        filled = ReplyOptions()
        vars(filled).update({**USUAL, **fallbacks, **values})  # All have been checked.
        return filled

    def _from_file(self, names: list[str]) -> dict[str, Any]:
        """Read only when needed, so a value that cannot be used fails no call that replaces it."""
        values = {name: self._of_file(name) for name in names if name in FILE_KEYS}
        values = {name: value for name, value in values.items() if value is not None}
        if "temperature" not in names:
            return values
        if self._of_file("xtc_probability"):
            raise _unusable("xtc_probability", "asks for the XTC sampler, which is not supported")
        if not (sequence := self._file.get("sequence")):
            return values
        try:
            return values | samplers_left_out(sequence.split(";"))
        except UnsupportedFeatureError as error:
            raise _unusable("sequence", f"cannot be followed. {error}") from None

    def _of_file(self, name: str) -> float | None:
        key, kind = FILE_KEYS[name]
        if key not in self._file:
            return None
        try:
            value: float = kind(float(self._file[key]))
            if name in USUAL:
                Sampling(0, **{name: value})  # type: ignore[arg-type]
        except (ValueError, OverflowError) as error:
            reraise_interrupt()
            raise _unusable(key, f"cannot be used ({error})") from None
        return value


def sampling_of(options: ReplyOptions, seed: int) -> Sampling:
    values = vars(options)
    return Sampling(seed, **{name: values[name] for name in USUAL if values[name] is not None})


def samplers_left_out(names: Iterable[str]) -> dict[str, float]:
    """The keywords that turn off the samplers that a list of llama.cpp's does not name. Those
    that Surefoot lacks do nothing until they are given a strength, so they may be named."""
    spelled = (name.strip().replace("-", "_") for name in names)
    listed = [each for name in spelled if (each := _OTHER_NAMES.get(name, name)) in _SAMPLERS]
    if listed != [name for name in _SAMPLERS if name in listed]:
        raise UnsupportedFeatureError(f"Samplers run only in the order {', '.join(_SAMPLERS)}")
    return {
        keyword: value
        for name, settings in _SAMPLERS.items()
        if name not in listed
        for keyword, value in settings.items()
    }


def _unusable(key: str, fault: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The model's '{FILE_PREFIX}{key}' {fault}: give the sampling settings yourself, or "
        "replace it with kv_overrides"
    )
