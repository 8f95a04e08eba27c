"""Opens a model's files, and says which of them a fault is in."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from surefoot import errors
from surefoot.native.model_file import ModelFile, Override
from surefoot.store.damage import advice_for_damaged
from surefoot.store.parts import parts_of
from surefoot.util.interrupts import reraise_interrupt


@dataclass(frozen=True)
class ModelSource:
    path: Path
    overrides: Mapping[str, Override] = field(default_factory=dict)
    adapter: Path | None = None


@contextmanager
def open_model_file(path: Path) -> Iterator[ModelFile]:
    """A fault found while it is open is reported with the file's path."""
    with _reporting(ModelSource(path)), closing(ModelFile(path)) as file:
        yield file


@contextmanager
def open_file(path: Path) -> Iterator[ModelFile]:
    """Only a fault found in opening it is reported with its path."""
    with ExitStack() as stack:
        with _reporting(ModelSource(path)):
            file = stack.enter_context(closing(ModelFile(path)))
        yield file


def open_companion(path: Path | None) -> AbstractContextManager[ModelFile | None]:
    return open_file(path) if path else nullcontext()


@contextmanager
def open_source(source: ModelSource) -> Iterator[tuple[ModelFile, ModelFile | None]]:
    """As `open_model_file`, for a model and its adapter."""
    with (
        open_companion(source.adapter) as adapter,
        _reporting(source),
        closing(ModelFile(source.path, source.overrides)) as file,
    ):
        yield file, adapter


def files_of(path: Path, file: ModelFile) -> list[Path]:
    """Parts that were joined may be gone, with the first one's name left."""
    is_split = file.metadata.get("split.count", 0) not in (0, 1)
    parts = [path.with_name(name) for name in parts_of(path.name)] if is_split else []
    return [part for part in parts if part.exists()] or [path]


@contextmanager
def _reporting(source: ModelSource) -> Iterator[None]:
    try:
        yield
    except errors.ModelError as error:
        reraise_interrupt()
        changes = [f"the adapter {source.adapter}"] * bool(source.adapter)
        changes += ["kv_overrides"] * bool(source.overrides)
        changed = f" with {' and '.join(changes)}" if changes else ""
        is_overridden = any(f"'{key}'" in str(error) for key in source.overrides)
        kind = errors.InvalidArgumentError if is_overridden else type(error)
        message = f"Cannot load {source.path}{changed}: {error}"
        is_damaged = kind is errors.ModelFileError and not changed
        if is_damaged and (advice := advice_for_damaged(source.path)):
            message += f". {advice}"
        raise kind(message) from None
