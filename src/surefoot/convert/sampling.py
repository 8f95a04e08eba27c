"""The sampling that a model's makers recommend, as GGUF's `general.sampling.*`."""

from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import read_json
from surefoot.convert.layout import Metadata

SAMPLING_PREFIX = "general.sampling."

_COUNTS = ("top_k", "penalty_last_n", "mirostat")
# GGUF's name, and the names in generation_config.json where they differ.
_RENAMED = {"temp": ("temperature",), "penalty_repeat": ("penalty_repeat", "repetition_penalty")}
_NUMBERS = ("top_p", "min_p", "xtc_probability", "xtc_threshold", "mirostat_tau", "mirostat_eta")


def sampling_metadata(checkpoint: Checkpoint) -> Metadata:
    config = read_json(checkpoint, "generation_config.json")
    values: Metadata = {}
    if sequence := config.optional("sequence", str):
        values["sequence"] = sequence
    for key in _COUNTS:
        if (count := config.optional_number(key, most=2**31 - 1)) is not None:
            values[key] = int(count)
    for key in (*_RENAMED, *_NUMBERS):
        names = _RENAMED.get(key, (key,))
        if (number := config.optional_number(config.spelling(*names))) is not None:
            values[key] = number
    if config.optional("do_sample", bool) is False:  # transformers then ignores the temperature.
        values["temp"] = 0.0
    return {SAMPLING_PREFIX + key: value for key, value in values.items()}
