"""Puts flags, the config file and the environment together."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import ValidationError

from surefoot.errors import InvalidArgumentError
from surefoot.server.config_file import read_config_file
from surefoot.server.settings import ModelSettings, ServerSettings, Settings

_OLLAMA_PORT = 11434

# What describes the machine and not one model, and so applies to models that are found by name.
_SHARED_KEYS = (
    "keep_alive", "device", "n_gpu_layers", "main_gpu", "split_mode", "tensor_split", "n_ctx",
    "n_threads", "use_mmap", "type_k", "type_v", "cache", "cache_type", "cache_size", "seed",
    "n_cpu_moe",
)  # fmt: skip

_SettingsT = TypeVar("_SettingsT", ServerSettings, ModelSettings)


@dataclass(frozen=True)
class Configuration:
    server: ServerSettings
    models: Sequence[ModelSettings]
    found_models: ModelSettings  # For those in Ollama's store, and those that were pulled.


def configure(flags: Mapping[str, Any], models: Sequence[Mapping[str, Any]] = ()) -> Configuration:
    """A flag beats the config file, which beats the environment. But `HOST` and `PORT` beat the
    file, as in llama-cpp-python. `models` are the keys of models beside those of the file."""
    server_flags = {key: flags[key] for key in ServerSettings.model_fields.keys() & flags}
    model_flags = {key: flags[key] for key in ModelSettings.model_fields.keys() & flags}
    if unknown := sorted(flags.keys() - {*server_flags, *model_flags, "config_file"}):
        raise _unknown_setting(unknown[0])

    file = read_config_file(flags.get("config_file") or os.environ.get("CONFIG_FILE"))
    models = [*models, *file.pop("models", [])]
    if named := model_flags.pop("model", None) or (not models and os.environ.get("MODEL")):
        models.insert(0, {"model": named})
    if "model_alias" in model_flags and len(models) != 1:
        raise InvalidArgumentError(
            f"model_alias names one model, but there are {len(models)}: use a config file to name "
            "several"
        )

    variables = ServerSettings._environment()
    address = {key: variables[key] for key in ("host", "port") if key in variables}
    server = file | address | server_flags
    if not {"host", "port"} <= server.keys():
        server = _ollama_address() | server
    return Configuration(
        _checked(ServerSettings, server),
        [_checked(ModelSettings, {**each, **model_flags}) for each in models],
        _found_model_settings(model_flags),
    )


def exact_model_settings(values: Mapping[str, Any]) -> ModelSettings:
    """The environment has no say in them."""
    defaults = {key: field.default for key, field in ModelSettings.model_fields.items()}
    return _checked(ModelSettings, defaults | dict(values))


def _found_model_settings(flags: Mapping[str, Any]) -> ModelSettings:
    given = ModelSettings._environment() | dict(flags)
    shared = {key: given[key] for key in _SHARED_KEYS if key in given}
    return exact_model_settings(shared | {"model": ""})


def _checked(kind: type[_SettingsT], values: Mapping[str, Any]) -> _SettingsT:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    message = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        raise InvalidArgumentError(f"Bad settings: {message}")
    key = str(fault["loc"][0])
    if fault["type"] == "extra_forbidden":
        raise _unknown_setting(key)
    if fault["type"] == "missing":
        raise InvalidArgumentError(f"Each of the config file's `models` needs the key {key}")
    is_variable = key not in values and key in kind._environment()
    source = f"environment variable {kind._variables()[key]}" if is_variable else f"setting {key}"
    raise InvalidArgumentError(f"The {source} is wrong: {message}")


def _unknown_setting(key: str) -> InvalidArgumentError:
    if key in ModelSettings.model_fields:
        return InvalidArgumentError(f"{key} is a model's setting: put it in an item of `models`")
    if key in ServerSettings.model_fields:
        return InvalidArgumentError(f"{key} is the server's setting: put it outside `models`")
    close = difflib.get_close_matches(key, list(Settings.model_fields), n=1)
    advice = f"did you mean {close[0]}?" if close else "see `surefoot serve --help`"
    return InvalidArgumentError(f"There is no setting named {key}: {advice}")


def _ollama_address() -> dict[str, Any]:
    if not (text := os.environ.get("OLLAMA_HOST", "").strip(" \"'")):
        return {}
    is_bare_ipv6 = text.count(":") > 1 and "[" not in text and "//" not in text
    try:
        url = urlsplit(text if "//" in text else f"//[{text}]" if is_bare_ipv6 else f"//{text}")
        usual = {"http": 80, "https": 443}.get(url.scheme, _OLLAMA_PORT)
        port = usual if url.port is None else url.port
    except ValueError as error:
        raise InvalidArgumentError(f"OLLAMA_HOST must be HOST[:PORT], not {text!r}") from error
    return {"host": url.hostname or "localhost", "port": port}
