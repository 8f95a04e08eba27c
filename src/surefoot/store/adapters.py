"""Finds a LoRA adapter. One of PEFT's is downloaded and converted for its base model, once."""

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from surefoot.convert.checkpoint import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    Checkpoint,
    holds_adapter,
    is_safetensors,
)
from surefoot.errors import InvalidArgumentError, ModelNotFoundError, UnsupportedModelError
from surefoot.store.cache import converted_path
from surefoot.store.folder import adapter_conversion_of, adapter_in, remove_superseded
from surefoot.store.names import hub_name
from surefoot.store.opening import open_file
from surefoot.store.output import check_output
from surefoot.store.sources import expanded
from surefoot.util.text_files import StrPath

if TYPE_CHECKING:
    from surefoot.convert.adapter_file import AdapterFile

_PEFT_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS)


def adapter_name(given: str) -> str:
    """A file's stem, or the name of a folder or a repository."""
    path = Path(os.path.abspath(expanded(given)))
    if path.name in _PEFT_FILES:
        return path.parent.name
    return path.name if os.path.isdir(path) or is_repository(given) else path.stem


def lasting_name(given: str) -> str:
    """One that means the same from any working folder."""
    return given if is_repository(given) else str(expanded(given).absolute())


def is_repository(given: str) -> bool:
    """As for a model, a path comes first, and so does a mistyped one in a folder that exists."""
    if os.path.exists(expanded(given)) or not (parsed := hub_name(given)):
        return False
    return parsed.has_host or not os.path.isdir(parsed.repo_id.partition("/")[0])


def find_adapter(given: str) -> Path:
    """A GGUF file, or a folder of PEFT's. It needs no model, so that a fault shows early."""
    if is_repository(given):
        from surefoot.store.hub_adapters import fetch_adapter

        return fetch_adapter(given)
    path = expanded(given)
    if not os.path.exists(path):
        raise ModelNotFoundError(f"The adapter does not exist: lora_path is {given}")
    if path.name in _PEFT_FILES:
        path = path.parent
    if not path.is_dir() and not is_safetensors(path.name):
        return path
    if not path.is_dir() or not holds_adapter((checkpoint := adapter_in(path)).files):
        raise UnsupportedModelError(
            f"The adapter {given} is neither a GGUF file nor a folder with PEFT's "
            f"{' and '.join(_PEFT_FILES)}"
        )
    from surefoot.convert.adapter_file import read_lora

    read_lora(checkpoint)
    return path


def adapter_file(given: str, model: Path) -> Path:
    """The GGUF file that applies the adapter to that model."""
    if not (found := find_adapter(given)).is_dir():
        return found
    planned, variant = _planned(adapter_in(folder := found.resolve()), model)
    if not os.path.isfile(path := adapter_conversion_of(folder, variant)):
        planned.write(path)
        remove_superseded(path, folder)
        if is_repository(given):
            from surefoot.store.hub_adapters import note_files

            note_files(given, [path])
    return path


def convert_adapter(given: str, model: Path, output: StrPath | None) -> Path:
    """To `output`, or else into the cache."""
    if not (folder := find_adapter(given)).is_dir():
        raise UnsupportedModelError(f"{given} is no PEFT adapter, so there is nothing to convert")
    if output is None:
        return adapter_file(given, model)
    check_output(output := expanded(output), folder)
    if os.path.exists(output) and os.path.samefile(output, model):
        raise InvalidArgumentError(f"{output} is the base model: name another file to write")
    _planned(adapter_in(folder.resolve()), model)[0].write(output)
    return output


def uploaded_adapter_file(name: str, blobs: dict[str, Path], model: Path) -> Path:
    planned, variant = _planned(Checkpoint(name, name, list(blobs), blobs.__getitem__), model)
    if not os.path.isfile(path := converted_path("upload", _digest(blobs), variant)):
        planned.write(path)
    return path


def _planned(checkpoint: Checkpoint, model: Path) -> tuple["AdapterFile", str]:
    """With a name for all that it takes from the model, which its other formats share."""
    from surefoot.convert.adapter_file import AdapterFile, read_lora
    from surefoot.convert.adapter_targets import Base

    with open_file(model) as file:
        base = Base.of(file)
    prefix = f"{base.architecture}."
    settings = sorted(each for each in base.metadata.items() if each[0].startswith(prefix))
    return AdapterFile.of(read_lora(checkpoint), base), f"lora_{_digest(settings)}"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
