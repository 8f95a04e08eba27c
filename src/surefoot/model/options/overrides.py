"""Reads and checks `kv_overrides`, which stand in for values in a model's metadata."""

import difflib
import numbers
import re
from collections.abc import Iterable, Mapping

import numpy as np

from surefoot.errors import InvalidArgumentError
from surefoot.model.options import kinds
from surefoot.model.options.declaring import IdleOptionError
from surefoot.model.options.defaults import FILE_KEYS, FILE_PREFIX
from surefoot.native.model_file import ModelFile, Override
from surefoot.text.embedding_prompts import PROMPT_PREFIX

# The keys that this package reads, and the engine may not. The engine checks the others' types.
_OWN_KEYS: dict[str, type] = {
    r"tokenizer\.ggml\.(add_(bos_token|eos_token|sep_token|space_prefix)|normalizer\.\w+)": bool,
    r"tokenizer\.ggml\.(bos|eos|eot|eom|cls|seperator|fim_\w+|prefix|suffix|middle)_token_id": int,
    r"tokenizer\.(ggml\.(pre|metaspace\.prepend_scheme)|chat_template(\..+)?)|general\.name": str,
    r"[^.]+\.pooling_type": int,
    r"general\.sampling\.sequence": str,
    re.escape(PROMPT_PREFIX) + ".+": str,
    **{re.escape(FILE_PREFIX + key): kind for key, kind in FILE_KEYS.values()},
}
_LAYOUT_KEYS = re.compile(r"split\..*|general\.alignment")


_TYPES = {
    "bool": kinds.SWITCH,
    "int": kinds.whole(-(2**63), 2**63 - 1),
    "float": kinds.NUMBER,
    "str": kinds.NAME,
}


def parse_overrides(entries: Iterable[object]) -> dict[str, Override]:
    """From `KEY=TYPE:VALUE`, as flags, variables and config files spell each."""
    found: dict[str, Override] = {}
    for key, value in map(_parse, entries):
        if found.setdefault(key, value) != value:
            raise InvalidArgumentError(f"{key} is given both {found[key]!r} and {value!r}")
    return found


def checked_overrides(overrides: object) -> dict[str, Override]:
    if not isinstance(overrides, Mapping) or not all(isinstance(key, str) for key in overrides):
        raise InvalidArgumentError(
            f"kv_overrides must be a dict of metadata keys and their values, not {overrides!r}"
        )
    return {key: _checked(key, value) for key, value in overrides.items()}


def refuse_unread(file: ModelFile, *, vocab_only: bool) -> None:
    """Once all that is made from the file has been made."""
    architecture = file.metadata.get("general.architecture")
    unread = file.unread_overrides()
    for key in unread:
        if _own_type(key) or (vocab_only and key.startswith(f"{architecture}.")):
            continue
        known = [each for each in file.metadata if each not in unread]
        nearest = difflib.get_close_matches(key, known, n=1, cutoff=0.75)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        raise IdleOptionError(
            f"kv_overrides has the key {key!r}, which this model neither has nor uses{hint}", key
        )


def _parse(entry: object) -> tuple[str, Override]:
    key, _, typed = str(entry).partition("=")
    kind, colon, text = typed.partition(":")
    if not key or not colon or kind not in _TYPES:
        raise InvalidArgumentError(
            f"expected key={'|'.join(_TYPES)}:value, such as "
            f"tokenizer.ggml.add_bos_token=bool:false, not {entry!r}"
        )
    try:
        return key, _TYPES[kind].read(text)
    except InvalidArgumentError:
        expected = _TYPES[kind].expected
        raise InvalidArgumentError(f"expected {expected} for {key}, not {text!r}") from None


def _checked(key: str, given: object) -> Override:
    value = _plain(given)
    if value is None:
        raise InvalidArgumentError(
            f"kv_overrides[{key!r}] must be a bool, a 64-bit int, a float or a str, not {given!r}"
        )
    if (wanted := _own_type(key)) is float and type(value) is int:
        value = float(value)
    if wanted and type(value) is not wanted:
        raise InvalidArgumentError(
            f"kv_overrides[{key!r}] must be of the type {wanted.__name__}, not {given!r}"
        )
    if _LAYOUT_KEYS.fullmatch(key):
        raise InvalidArgumentError(f"kv_overrides cannot change {key!r}, the file's own layout")
    try:
        f"{key}{value}".encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"kv_overrides[{key!r}] is not valid Unicode") from None
    return value


def _plain(value: object) -> Override | None:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value) if -(2**63) <= int(value) < 2**63 else None
    if isinstance(value, numbers.Real):
        return float(value)
    return str(value) if isinstance(value, str) else None


def _own_type(key: str) -> type | None:
    return next((kind for keys, kind in _OWN_KEYS.items() if re.fullmatch(keys, key)), None)
