"""What a model's header says of it. Reading one loads no weights, and touches no GPU."""

import functools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from surefoot.errors import ModelFileError
from surefoot.loading import open_model_file
from surefoot.native.model_file import MetadataValue


@dataclass(frozen=True)
class Details:
    metadata: dict[str, MetadataValue]
    parameters: int
    main_format: str  # That of most bytes.
    file_bytes: int
    modified: float

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture", ""))

    @property
    def strings(self) -> dict[str, str]:
        return {key: value for key, value in self.metadata.items() if isinstance(value, str)}


def read_details(path: Path) -> Details:
    try:
        return _read(path, path.stat().st_mtime)
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror}") from None


@functools.lru_cache(maxsize=256)
def _read(path: Path, modified: float) -> Details:
    with open_model_file(path) as file:
        tensors = file.tensors()
    sizes: Counter[str] = Counter()
    for tensor in tensors:
        sizes[tensor.format] += tensor.bytes
    main_format = max(sizes, key=sizes.__getitem__, default="")
    parameters = sum(tensor.size for tensor in tensors)
    return Details(file.metadata, parameters, main_format, file.size, modified)
