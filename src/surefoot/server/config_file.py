"""Reads the server's config file."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from surefoot.errors import InvalidArgumentError
from surefoot.server.settings import SECURING_KEYS
from surefoot.util.text_files import cause_of, read_text


def read_config_file(name: str) -> dict[str, Any]:
    path = Path(name)
    try:
        text = read_text(path)
        if path.suffix.lower() in (".yaml", ".yml"):
            contents = yaml.load(text, _StrictLoader)
        else:
            contents = json.loads(text, object_pairs_hook=_unique)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InvalidArgumentError(f"Cannot read the config file {path}: {_cause(error)}") from None
    models = contents.get("models", []) if isinstance(contents, dict) else None
    if not isinstance(models, list) or not all(isinstance(each, dict) for each in models):
        raise InvalidArgumentError(
            f"The config file {path} must hold the server's keys, and in `models` a list with the "
            "keys of each model"
        )
    return dict(contents)


class _StrictLoader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Sees the keys as they are written, before `<<` brings in others that they may replace."""
        node = super().compose_mapping_node(anchor)
        pairs = [(k.value, v) for k, v in node.value if isinstance(k, yaml.ScalarNode)]
        for key, value in _unique(pairs).items():
            if key in SECURING_KEYS and value.value == "":
                raise ValueError(
                    f"{key} has no value. Give it one, in quotes if it begins with #, or remove it"
                )
        return node


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key} is repeated: keep one")
        found[key] = value
    return found


def _cause(error: Exception) -> str:
    cause = cause_of(error)
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        # Its own text quotes the line, and its problem the value, either of which may be the key.
        problem = re.sub(r"(tag|alias|handle) .*", r"\1", error.problem or "")
        cause = f"line {error.problem_mark.line + 1} is not valid YAML ({problem})"
    if isinstance(error, json.JSONDecodeError) and "escape" not in cause:
        if not error.doc.strip():
            return "it is empty"
        return f"it is not valid JSON ({cause}), which allows no comments or trailing commas"
    return cause + ". In a quoted path, write / for each backslash" * ("escape" in cause)
