"""What a reply is sampled with where its caller says nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.native.sampling import Sampling
from surefoot.util.interrupts import reraise_interrupt

FILE_PREFIX = "general.sampling."

_USUAL = {field.name: field.default for field in fields(Sampling) if field.name != "seed"}
_USUAL_PENALTY_WINDOW = 64

# The keywords of a completion that `Llama()` also takes, as the defaults of all its replies.
REPLY_KEYWORDS = (*_USUAL, "max_tokens", "stop")

# Each keyword's key in a file, and its type.
FILE_KEYS: dict[str, tuple[str, type]] = {
    "temperature": ("temp", float),
    "top_k": ("top_k", int),
    "top_p": ("top_p", float),
    "min_p": ("min_p", float),
    "repeat_penalty": ("penalty_repeat", float),
    "last_n_tokens_size": ("penalty_last_n", int),
    "mirostat_mode": ("mirostat", int),
    "mirostat_tau": ("mirostat_tau", float),
    "mirostat_eta": ("mirostat_eta", float),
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


class SamplingDefaults:
    """The first of: the keyword given to `Llama()`, the file's value, and the usual one."""

    def __init__(self, metadata: Mapping[str, str], chosen: Mapping[str, Any]) -> None:
        self._file = {
            key.removeprefix(FILE_PREFIX): value
            for key, value in metadata.items()
            if key.startswith(FILE_PREFIX)
        }
        self._chosen = chosen

    def penalty_window(self) -> int:
        window = self._of_file("last_n_tokens_size")
        return _USUAL_PENALTY_WINDOW if window is None else int(window)

    def filled(
        self, options: Mapping[str, Any], usual: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """With a value for each None. An interface may have `usual` values of its own."""
        unset = [name for name in REPLY_KEYWORDS if name in options and options[name] is None]
        if not unset:
            return dict(options)
        defaults = {**_USUAL, **(usual or {})}
        if self._file:
            defaults |= self._from_file([name for name in unset if name not in self._chosen])
        defaults |= self._chosen
        return {**options, **{name: defaults.get(name) for name in unset}}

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
            if name in _USUAL:
                Sampling(0, **{name: value})  # type: ignore[arg-type]
        except (ValueError, OverflowError) as error:
            reraise_interrupt()
            raise _unusable(key, f"cannot be used ({error})") from None
        return value


def chosen_defaults(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those among the keywords of `Llama()`."""
    chosen = {name: keywords[name] for name in REPLY_KEYWORDS if keywords.get(name) is not None}
    Sampling(0, **{name: value for name, value in chosen.items() if name in _USUAL})
    return chosen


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
