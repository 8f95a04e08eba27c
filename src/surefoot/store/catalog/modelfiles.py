"""The text of a Modelfile, read and written."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from surefoot.errors import InvalidArgumentError
from surefoot.store.entry import Modelfile
from surefoot.store.names import suggestion

_WHOLE = (
    "num_ctx num_predict num_keep seed top_k repeat_last_n mirostat num_batch num_gpu main_gpu "
    "num_thread draft_num_predict"
)
_REAL = (
    "temperature top_p min_p typical_p repeat_penalty presence_penalty frequency_penalty "
    "mirostat_tau mirostat_eta tfs_z"
)
_SWITCHES = "use_mmap use_mlock numa low_vram f16_kv penalize_newline"
_PARAMETERS: dict[str, type] = {
    **dict.fromkeys(_WHOLE.split(), int),
    **dict.fromkeys(_REAL.split(), float),
    **dict.fromkeys(_SWITCHES.split(), bool),
    "stop": list,
}
_EXPECTED = {int: "a whole number", float: "a number", bool: "true or false", list: "text"}
_SINGLE = ("FROM", "DRAFT", "TEMPLATE", "SYSTEM", "RENDERER", "PARSER", "REQUIRES")
_INSTRUCTIONS = (*_SINGLE, "ADAPTER", "LICENSE", "PARAMETER", "MESSAGE")
ROLES = ("system", "user", "assistant")

_SKIPPED = re.compile(r"(?:\s+|#[^\n]*)*")
_WORD = re.compile(r"(\S*)[ \t]*")
# A value in quotes ends at the first closing ones that end a line.
_VALUE = re.compile(r'"""(.*?)"""[ \t]*$|"(?!"")(.*?)"[ \t]*$|(?!")([^\n]*)', re.S | re.M)


@dataclass(frozen=True)
class Recipe:
    """All that a Modelfile says. Its names and paths are as they were written."""

    source: str
    modelfile: Modelfile = field(default_factory=Modelfile)
    adapters: tuple[str, ...] = ()
    draft: str = ""
    projector: str = ""  # The second FROM. People also put the two the other way round.


def parse_modelfile(text: str) -> Recipe:
    """Raises `InvalidArgumentError`, with the line at fault."""
    single: dict[str, str] = {}
    listed: dict[str, list[str]] = {"ADAPTER": [], "LICENSE": []}
    messages: list[dict[str, str]] = []
    parameters: dict[str, Any] = {}
    for line, instruction, key, value in _instructions(text):
        try:
            if instruction == "PARAMETER":
                read = _parameter(key, value)
                parameters[key] = [*parameters.get(key, ()), *read] if key == "stop" else read
            elif instruction == "MESSAGE":
                if key not in ROLES:
                    raise InvalidArgumentError(f"a message's role is one of {', '.join(ROLES)}")
                messages.append({"role": key, "content": value})
            elif instruction in listed:
                listed[instruction].append(value)
            elif instruction != "FROM" or "FROM" not in single:
                single[instruction] = value
            elif "PROJECTOR" not in single:
                single["PROJECTOR"] = value
            else:
                raise InvalidArgumentError("FROM may come twice, for a model and its projector")
        except InvalidArgumentError as error:
            raise _fault(line, str(error)) from None
    if not single.get("FROM"):
        raise InvalidArgumentError("The Modelfile names no model: add a line `FROM NAME_OR_PATH`")
    modelfile = Modelfile(
        template=single.get("TEMPLATE", ""),
        renderer=single.get("RENDERER", ""),
        system=single.get("SYSTEM", ""),
        messages=tuple(messages),
        parameters=parameters,
        licenses=tuple(listed["LICENSE"]),
    )
    draft, projector = single.get("DRAFT", ""), single.get("PROJECTOR", "")
    return Recipe(single["FROM"], modelfile, tuple(listed["ADAPTER"]), draft, projector)


def print_modelfile(recipe: Recipe) -> str:
    """What `parse_modelfile` reads back. `Recipe(entry.name, entry.modelfile)` shows no path."""
    modelfile = recipe.modelfile
    lines = [("FROM", each) for each in (recipe.source, recipe.projector) if each]
    lines += [("ADAPTER", each) for each in recipe.adapters]
    optional = {"DRAFT": recipe.draft, "TEMPLATE": modelfile.template}
    optional |= {"RENDERER": modelfile.renderer, "SYSTEM": modelfile.system}
    lines += [(instruction, value) for instruction, value in optional.items() if value]
    for key, values in modelfile.parameters.items():
        for value in values if isinstance(values, list) else [values]:
            lines.append(
                (f"PARAMETER {key}", value if isinstance(value, str) else json.dumps(value))
            )
    for message in modelfile.messages:
        if message.get("images"):
            lines.append(("#", "The next message has pictures, which a Modelfile cannot hold."))
        lines.append((f"MESSAGE {message.get('role')}", str(message.get("content", ""))))
    lines += [("LICENSE", each) for each in modelfile.licenses]
    return "".join(f"{start} {_quoted(value)}\n" for start, value in lines)


def checked_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """By Ollama's names, each of its type. Text is read as a Modelfile's would be."""
    return {key: _parameter(key, value) for key, value in parameters.items() if value is not None}


def _instructions(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Each one's line, its name, the key of a parameter or role of a message, and its value."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    at = counted = 0
    line = 1
    while (at := _match(_SKIPPED, text, at).end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        word = _match(_WORD, text, at)
        if (instruction := word[1].upper()) not in _INSTRUCTIONS:
            near = suggestion(instruction, _INSTRUCTIONS)
            raise _fault(line, f"{word[1][:40]!r} is no instruction{near}")
        key = ""
        if instruction in ("PARAMETER", "MESSAGE"):
            key = (word := _match(_WORD, text, word.end()))[1].lower()
        if not (value := _VALUE.match(text, word.end())):
            raise _fault(line, "the quotes are never closed at the end of a line")
        if value[3] is not None and not value[3].strip():
            raise _fault(line, f"{instruction} has no value")
        yield line, instruction, key, value[3].strip() if value[3] else value[1] or value[2] or ""
        at = value.end()


def _match(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    match = pattern.match(text, at)
    assert match  # These patterns match nothing too.
    return match


def _parameter(key: str, value: Any) -> Any:
    if (kind := _PARAMETERS.get(key)) is None:
        raise InvalidArgumentError(
            f"there is no parameter {key[:40]!r}{suggestion(key, _PARAMETERS)}"
        )
    read = value
    if kind is list:
        read = [value] if isinstance(value, str) else value
        if isinstance(read, list) and all(isinstance(each, str) for each in read):
            return read
    elif isinstance(value, str):
        try:
            read = json.loads(value.lower()) if kind is bool else kind(value)
        except ValueError:
            read = None
    if kind is bool and isinstance(read, bool):
        return read
    is_number = type(read) in (int, float) and abs(read) < 2**64 and math.isfinite(read)
    if is_number and (kind is float or (kind is int and read == int(read))):
        return int(read) if kind is int else read
    raise InvalidArgumentError(f"the parameter {key} must be {_EXPECTED[kind]}, not {value!r:.40}")


def _quoted(value: str) -> str:
    is_plain = value and value == value.strip() and "\n" not in value and not value.startswith('"')
    return value if is_plain else f'"""{value}"""'


def _fault(line: int, cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"Line {line} of the Modelfile: {cause}")
