"""What the headers of models and projectors say of each other."""

import functools
import os
import re
from pathlib import Path

from surefoot.errors import ModelError
from surefoot.native.model_file import ModelFile
from surefoot.store.opening import open_companion
from surefoot.store.projectors.pairing import titles_in

_SEEING_ARCHITECTURE = re.compile(r"qwen\d+vl.*|qwen35.*|gemma[34].*|mistral3")
_SEEING_NAME = re.compile(r"llava|pixtral|idefics|vision|vlm|(?<![a-z])vl(?![a-z])")
_PICTURE_IN_TEMPLATE = re.compile(r"image|\[IMG\]")


def is_projector(file: ModelFile) -> bool:
    return file.metadata.get("general.architecture") == "clip"


def holds_tower(model: ModelFile) -> bool:
    """As Ollama's files do."""
    if not any(".vision." in key for key in model.metadata):
        return False
    from surefoot.native.tower import has_tower

    return has_tower(model)


def check(projector: Path, model: ModelFile) -> None:
    """Raises a `ModelError` for one that is damaged, of an unknown kind, or does not fit."""
    from surefoot.native.tower import check_tower

    with open_companion(projector) as file:
        assert file
        check_tower(file, model)


def fault_of(projector: Path, model: ModelFile) -> str | None:
    try:
        check(projector, model)
    except ModelError as error:
        return str(error)
    return None


def expects_pictures(path: Path, model: ModelFile) -> bool:
    strings = {key: str(value) for key, value in model.metadata.items()}
    names = " ".join([path.parent.name, path.name, *titles_in(model.metadata)]).lower()
    return bool(
        _SEEING_ARCHITECTURE.fullmatch(strings.get("general.architecture", ""))
        or _PICTURE_IN_TEMPLATE.search(strings.get("tokenizer.chat_template", ""))
        or _SEEING_NAME.search(names)
    )


def titles_of(path: Path) -> list[str]:
    return _titles(path, _stamp(path))


def fits(projector: Path, model: Path) -> bool:
    return _fits(projector, model, (_stamp(projector), _stamp(model)))


# Listing a folder's models asks about each of its files for each of the others.
@functools.lru_cache(maxsize=1024)
def _titles(path: Path, stamp: object) -> list[str]:
    try:
        with open_companion(path) as file:
            return titles_in(file.metadata) if file else []
    except ModelError:
        return []


@functools.lru_cache(maxsize=4096)
def _fits(projector: Path, model: Path, stamps: object) -> bool:
    try:
        with open_companion(model) as file:
            return file is not None and fault_of(projector, file) is None
    except ModelError:
        return False


def _stamp(path: Path) -> tuple[int, int] | None:
    return ((stat := path.stat()).st_size, stat.st_mtime_ns) if os.path.isfile(path) else None
