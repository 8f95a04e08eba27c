"""Reads the server's config file."""

import json
from pathlib import Path
from typing import Any

import yaml

from surefoot.errors import InvalidArgumentError
from surefoot.text_files import cause_of, read_text


def read_config_file(name: str | None) -> dict[str, Any]:
    if not name:
        return {}
    path = Path(name)
    read = yaml.safe_load if path.suffix.lower() in (".yaml", ".yml") else json.loads
    try:
        contents = read(read_text(path))
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InvalidArgumentError(f"Cannot read the config file {path}: {_cause(error)}") from None
    models = contents.get("models", []) if isinstance(contents, dict) else None
    if not isinstance(models, list) or not all(isinstance(each, dict) for each in models):
        raise InvalidArgumentError(
            f"The config file {path} must hold the server's keys, and in `models` a list with the "
            "keys of each model"
        )
    return dict(contents)


def _cause(error: Exception) -> str:
    cause = cause_of(error)
    if isinstance(error, json.JSONDecodeError) and "escape" not in cause:
        if not error.doc.strip():
            return "it is empty"
        return f"it is not valid JSON ({cause}), which allows no comments or trailing commas"
    return cause + ". In a quoted path, write / for each backslash" * ("escape" in cause)
