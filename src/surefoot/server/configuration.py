"""Puts flags, the config file and the environment together."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import ValidationError

from surefoot.errors import InvalidArgumentError
from surefoot.model.options.load import LOADING, LoadOptions
from surefoot.server.config_file import read_config_file
from surefoot.server.settings import (
    REPLY_KEYS,
    SECURING_KEYS,
    ModelSettings,
    ServerSettings,
    Settings,
)

_OLLAMA_PORT = 11434

# What describes the machine and not one model, and so applies to models that are found by name.
_SHARED_KEYS = {
    *(key for key, option in LoadOptions.declared().items() if option.group == LOADING),
    *("keep_alive", "cache", "cache_type", "cache_size", "seed", "speculate", "verbose"),
    *REPLY_KEYS,
}
# What changes a model's answers, and suits only one model.
_PARTICULAR_PREFIXES = (
    *LoadOptions.declared().keys() - _SHARED_KEYS,
    *("hf_", "draft_model", "clip_model_path", "rpc_servers"),
)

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
    if blank := [key for key in (*SECURING_KEYS, "config_file") if flags.get(key, "") is None]:
        raise InvalidArgumentError(f"{blank[0]} is empty: give it a value, or leave it out")

    file = _config_file(flags.get("config_file"))
    models = [*models, *file.pop("models", [])]
    if named := model_flags.pop("model", None) or (not models and os.environ.get("MODEL")):
        models.insert(0, {"model": named})
    if "model_alias" in model_flags and len(models) != 1:
        raise InvalidArgumentError(
            f"model_alias names one model, but there are {len(models)}: use a config file to name "
            "several"
        )

    particular = sorted(key for key in model_flags if key.startswith(_PARTICULAR_PREFIXES))
    if particular and not models:
        raise InvalidArgumentError(
            f"{particular[0]} is a setting of one model, but none is named: name the model too"
        )
    checked = [_checked(ModelSettings, {**each, **model_flags}) for each in models]
    if flags.get("lora_scale") not in (None, 1) and not any(each.lora_path for each in checked):
        raise InvalidArgumentError("lora_scale has no adapter to scale: also give lora_path")
    return Configuration(
        _server_settings(file, server_flags),
        checked,
        _found_model_settings(model_flags),
    )


def configure_app(server: ServerSettings, models: Sequence[ModelSettings]) -> Configuration:
    """From a program's own settings. What they state beats `CONFIG_FILE`, which adds the rest."""
    file = _config_file(None)
    names = {each.model_alias or each.model for each in models}
    listed = [_checked(ModelSettings, each) for each in file.pop("models", [])]
    others = [each for each in listed if (each.model_alias or each.model) not in names]
    values = {key: getattr(server, key) for key in ServerSettings.model_fields}
    stated = {k: v for k, v in values.items() if k in server.model_fields_set and v is not None}
    file = {k: v for k, v in file.items() if v is not None}
    settled = secured(values | file | stated)
    for model in models:
        for key in sorted(model.model_fields_set & values.keys()):
            if getattr(model, key) not in (None, getattr(settled, key)):
                raise InvalidArgumentError(f"{key} is the server's: put it in server_settings")
    return Configuration(settled, [*models, *others], _found_model_settings({}))


def secured(values: Mapping[str, Any]) -> ServerSettings:
    """Refuses to go without a key or a certificate that a variable was meant to give."""
    settings = _checked(ServerSettings, values)
    present = {name.upper() for name in os.environ}
    for name in (key.upper() for key in SECURING_KEYS if getattr(settings, key) is None):
        if name in present:
            raise InvalidArgumentError(
                f"The environment variable {name} is empty: give it a value, or unset it"
            )
        if f"SUREFOOT_{name}" in present:
            raise InvalidArgumentError(f"There is no variable SUREFOOT_{name}: name it {name}")
    return settings


def suits_any_model(settings: ModelSettings) -> bool:
    """Whether they say nothing of one model in particular."""
    stated = {key for key in settings.model_fields_set if getattr(settings, key) is not None}
    return not any(key.startswith((*_PARTICULAR_PREFIXES, "model_alias")) for key in stated)


def exact_model_settings(values: Mapping[str, Any]) -> ModelSettings:
    """The environment has no say in them."""
    defaults = {key: field.default for key, field in ModelSettings.model_fields.items()}
    return _checked(ModelSettings, defaults | dict(values))


def _config_file(flag: str | None) -> dict[str, Any]:
    name = os.environ.get("CONFIG_FILE") if flag is None else flag
    if name == "":  # The file that was meant may hold a key.
        source = "The environment variable CONFIG_FILE" if flag is None else "config_file"
        raise InvalidArgumentError(f"{source} is empty: name a file, or leave it out")
    return {} if name is None else read_config_file(name)


def _server_settings(file: Mapping[str, Any], flags: Mapping[str, Any]) -> ServerSettings:
    variables = ServerSettings.environment()
    address: dict[str, Any] = {key: variables[key] for key in ("host", "port") if key in variables}
    values: dict[str, Any] = {**file, **address, **flags}
    if not {"host", "port"} <= values.keys():
        values = _ollama_address() | values
    settings = secured(values)
    settings.model_fields_set.intersection_update({*file, *flags})
    return settings


def _found_model_settings(flags: Mapping[str, Any]) -> ModelSettings:
    given = ModelSettings.environment() | dict(flags)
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
    if key in SECURING_KEYS and fault["type"] == "string_type":
        message = "it must be text, so put it in quotes"
    is_variable = values.get(key) is None and key in kind.environment()
    source = f"environment variable {kind.variables()[key]}" if is_variable else f"setting {key}"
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
