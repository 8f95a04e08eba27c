"""The options of a reply."""

from dataclasses import dataclass, replace
from typing import Any

from surefoot.errors import InvalidArgumentError
from surefoot.model.options import kinds
from surefoot.model.options.declaring import Options, option
from surefoot.util.checks import checked_int


def _stop_strings(name: str, value: Any) -> list[str]:
    strings = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    if not all(isinstance(string, str) for string in strings):
        raise InvalidArgumentError(f"{name} must be a string or a list of strings, not {value!r}")
    return list(filter(None, strings))


SEED = kinds.whole(-1, 2**64 - 1, checked_int)
_COUNT = kinds.whole(-1, check=checked_int)
_LIMIT = replace(
    _COUNT,
    expected="a whole number above 0, or -1 for no limit",
    accepts=lambda value: value == -1 or value > 0,
)


@dataclass
class ReplyOptions(Options):
    """None leaves a value to the model's defaults, then to its file, then to `Sampling`."""

    max_tokens: int | None = option(
        _LIMIT,
        "the longest reply (default: -1, until the context is full)",
        "-n --n-predict --predict",
    )
    stop: list[str] | None = option(
        kinds.Kind("text", _stop_strings, str), aliases="-r --reverse-prompt"
    )
    seed: int | None = option(SEED)
    temperature: float | None = option(
        kinds.NON_NEGATIVE, "0 always takes the likeliest token", "--temp", file_key="temp"
    )
    top_k: int | None = option(_COUNT, "keep this many tokens; 0 or -1 keeps all", file_key="top_k")
    top_p: float | None = option(
        kinds.PROBABILITY, "keep tokens up to this total probability", file_key="top_p"
    )
    min_p: float | None = option(
        kinds.PROBABILITY, "drop tokens below this share of the likeliest", file_key="min_p"
    )
    typical_p: float | None = option(kinds.PROBABILITY, aliases="--typical")
    repeat_penalty: float | None = option(
        kinds.POSITIVE, "above 1 discourages recent tokens", file_key="penalty_repeat"
    )
    frequency_penalty: float | None = option(kinds.NUMBER, "lower a logit for each recent use")
    presence_penalty: float | None = option(kinds.NUMBER, "lower a logit once if recently used")
    repeat_last_n: int | None = option(_COUNT, file_key="penalty_last_n")
    mirostat_mode: int | None = option(_COUNT, aliases="--mirostat", file_key="mirostat")
    mirostat_tau: float | None = option(
        kinds.NUMBER, aliases="--mirostat-ent", file_key="mirostat_tau"
    )
    mirostat_eta: float | None = option(
        kinds.NUMBER, aliases="--mirostat-lr", file_key="mirostat_eta"
    )
    min_tokens: int | None = option(_COUNT)
    ignore_eos: bool | None = option(kinds.SWITCH)
