"""What a model's header says of it. Reading one loads no weights, and touches no GPU."""

import functools
from dataclasses import dataclass
from pathlib import Path

from surefoot.chat.templates.recognition import Recognised, recognise
from surefoot.errors import ModelError, ModelFileError
from surefoot.native.model_file import MetadataValue
from surefoot.store.opening import open_model_file
from surefoot.store.summary import ModelSummary, summarize
from surefoot.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Details:
    metadata: dict[str, MetadataValue]
    summary: ModelSummary
    modified: float

    @property
    def architecture(self) -> str:
        return self.summary.architecture or ""

    @property
    def strings(self) -> dict[str, str]:
        return {key: str(value) for key, value in self.metadata.items()}


def read_details(path: Path) -> Details:
    try:
        return _read(path, path.stat().st_mtime)
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror}") from None


def read_tokenizer(path: Path) -> Tokenizer:
    with open_model_file(path) as file:
        return Tokenizer(file)


def recognised_format(path: Path) -> Recognised:
    """What the vocabulary shows of a file without a template."""
    return _recognise(path, read_details(path).modified)


@functools.lru_cache(maxsize=256)
def _recognise(path: Path, modified: float) -> Recognised:
    try:
        return recognise(read_details(path).strings, read_tokenizer(path))
    except ModelError:  # Loading it gives the reason, or has the overrides that it needs.
        return Recognised(None, is_base=True)


@functools.lru_cache(maxsize=256)
def _read(path: Path, modified: float) -> Details:
    with open_model_file(path) as file:
        return Details(file.metadata, summarize(path, file), modified)
