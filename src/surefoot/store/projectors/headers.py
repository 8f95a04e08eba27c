"""What the headers of models and projectors say of each other."""

import functools
import os
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from surefoot.errors import ModelError
from surefoot.native.model_file import ModelFile
from surefoot.native.tower import Tower, has_tower
from surefoot.store.opening import open_file
from surefoot.store.projectors.pairing import titles_in
from surefoot.util.interrupts import suppress
from surefoot.vision.families import FAMILIES

_SEEING_ARCHITECTURE = re.compile(r"qwen\d+vl.*|qwen35.*|gemma[34].*|mistral3")
_SEEING_NAME = re.compile(r"llava|pixtral|idefics|vision|vlm|(?<![a-z])vl(?![a-z])", re.IGNORECASE)
_PICTURE_IN_TEMPLATE = re.compile(r"image|\[IMG\]")


@dataclass(frozen=True)
class Header:
    titles: tuple[str, ...]
    holds_tower: bool  # As Ollama's models do.
    mentions_pictures: bool
    fault_of: Callable[[Path], ModelError | None]  # Why a projector cannot serve this model.

    def expects_pictures(self, path: Path) -> bool:
        names = " ".join([path.parent.name, path.name, *self.titles])
        return self.mentions_pictures or bool(_SEEING_NAME.search(names))


def header_of(file: ModelFile) -> Header:
    return _header(file, functools.partial(_fault, model=file))


def header_at(path: Path) -> Header:
    """It is remembered, since a server asks about every model whenever it lists them."""
    return _header_at(path, _stamp(path))


def titles_of(path: Path) -> tuple[str, ...]:
    with suppress(ModelError):
        return header_at(path).titles
    return ()


def fits(projector: Path, model: Path) -> bool:
    with suppress(ModelError):
        return header_at(model).fault_of(projector) is None
    return False


def _header(file: ModelFile, fault_of: Callable[[Path], ModelError | None]) -> Header:
    architecture, template = (
        str(file.metadata.get(key)) for key in ("general.architecture", "tokenizer.chat_template")
    )
    mentions = _SEEING_ARCHITECTURE.fullmatch(architecture) or _PICTURE_IN_TEMPLATE.search(template)
    return Header(titles_in(file.metadata), _holds_tower(file), bool(mentions), fault_of)


def _holds_tower(file: ModelFile) -> bool:
    return any(".vision." in key for key in file.metadata) and has_tower(file)


def _fault(projector: Path, model: ModelFile) -> ModelError | None:
    try:
        with open_file(projector) as file, closing(Tower(file, model)) as tower:
            template = str(model.metadata.get("tokenizer.chat_template"))
            FAMILIES[tower.kind].check(tower, "\n".join([*titles_in(model.metadata), template]))
    except ModelError as error:
        # As a sentence, and without the traceback, which would keep the files.
        return type(error)(str(error)[:1].upper() + str(error)[1:])
    return None


@functools.lru_cache(maxsize=1024)
def _header_at(path: Path, stamp: object) -> Header:
    @functools.lru_cache(maxsize=64)
    def fault_of(projector: Path, stamp: object) -> ModelError | None:
        with open_file(path) as model:
            return _fault(projector, model)

    with open_file(path) as file:
        return _header(file, lambda projector: fault_of(projector, _stamp(projector)))


def _stamp(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError, ValueError):
        stat = os.stat(path)
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_mode
    return None
