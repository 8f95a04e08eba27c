"""Reading a checkpoint's small files, with errors that name the file and the field."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from surefoot.convert.checkpoint import Checkpoint
from surefoot.errors import ModelFileError, SurefootError, UnsupportedModelError
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.text_files import cause_of, decode_text

T = TypeVar("T")

_LFS_POINTER = b"version https://git-lfs"
# GGUF holds a model's counts and constants in 32 bits.
_LARGEST_COUNT = 2**32 - 1
_LARGEST_NUMBER = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Document:
    """A JSON object. A null field counts as absent."""

    origin: str
    fields: dict[str, Any]

    def optional(self, key: str, kind: type[T]) -> T | None:
        value = self.fields.get(key)
        if value is None or isinstance(value, kind):
            return value
        raise self._invalid(key, f"a {kind.__name__}")

    def section(self, key: str) -> "Document":
        return Document(f"{key} of {self.origin}", self.optional(key, dict) or {})

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Document":
        """As in transformers, a null field does not take the default."""
        return Document(self.origin, {**defaults, **self.fields})

    def spelling(self, *keys: str) -> str:
        """The one of a field's names that is in use, or else the first."""
        return next((key for key in keys if self.fields.get(key) is not None), keys[0])

    def require(self, key: str, *supported: object) -> None:
        value = self.fields.get(key)
        if value is not None and value not in supported:
            choices = " or ".join(json.dumps(choice) for choice in supported)
            raise UnsupportedModelError(
                f"{self.origin} sets {key} to {json.dumps(value)[:60]}; only {choices} is supported"
            )

    def count(
        self, key: str, default: int | None = None, least: int = 1, most: int = _LARGEST_COUNT
    ) -> int:
        value = self._value(key, default)
        if type(value) is not int or not least <= value <= most:
            raise self._invalid(key, f"an integer from {least} to {most}")
        return value

    def counts(
        self, key: str, length: int, default: list[int] | None = None, least: int = 1
    ) -> list[int]:
        return [item.count(key, least=least) for item in self.items(key, length, default)]

    def numbers(self, key: str, length: int) -> list[float]:
        return [item.number(key) for item in self.items(key, length, None)]

    def number(self, key: str, default: float | None = None) -> float:
        value = self._value(key, default)
        if type(value) not in (int, float) or not 0 < value <= _LARGEST_NUMBER:
            raise self._invalid(key, "a positive number")
        return float(value)

    def optional_number(self, key: str, most: float = _LARGEST_NUMBER) -> float | None:
        """Of either sign."""
        value = self.fields.get(key)
        if value is not None and (type(value) not in (int, float) or not abs(value) <= most):
            raise self._invalid(key, f"a number no larger than {most:.3g}")
        return None if value is None else float(value)

    def items(self, key: str, length: int, default: object) -> list["Document"]:
        """A list's items, each under the list's key."""
        values = self._value(key, default)
        if not isinstance(values, list) or len(values) != length:
            raise self._invalid(key, f"a list of {length} numbers")
        return [Document(self.origin, {key: value}) for value in values]

    def _value(self, key: str, default: object) -> Any:
        value = self.fields.get(key)
        return default if value is None else value

    def _invalid(self, key: str, expected: str) -> ModelFileError:
        found = repr(self.fields[key])[:60] if key in self.fields else "missing"
        return ModelFileError(f"{key} in {self.origin} is {found}; it must be {expected}")


@contextmanager
def reading(origin: str | Path) -> Iterator[None]:
    """Blame the file for whatever goes wrong while its contents are taken apart."""
    try:
        yield
    except SurefootError:
        raise
    except OSError as error:
        reraise_interrupt()
        raise ModelFileError(f"Cannot read {origin}: {error.strerror or error}") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reraise_interrupt()
        raise ModelFileError(
            f"{origin} is damaged ({type(error).__name__}: {error}); download it again"
        ) from error


def refuse_lfs_pointer(start: bytes, path: Path) -> None:
    if start.startswith(_LFS_POINTER):
        raise ModelFileError(
            f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder"
        )


def read_bytes(path: Path) -> bytes:
    with reading(path):
        content = path.read_bytes()
    refuse_lfs_pointer(content, path)
    return content


def read_text(path: Path) -> str:
    try:
        return decode_text(read_bytes(path))
    except UnicodeError as error:
        raise ModelFileError(f"Cannot read {path}: {cause_of(error)}") from None


def parse_json(checkpoint: Checkpoint, name: str) -> Any:
    content = read_bytes(checkpoint.path_of(name))
    try:
        value = json.loads(content)
        json.dumps(value, ensure_ascii=False).encode()  # JSON can spell text that UTF-8 cannot.
    except (ValueError, RecursionError) as error:
        reraise_interrupt()
        raise ModelFileError(
            f"{checkpoint.origin}/{name} is not valid JSON ({error}); download it again"
        ) from error
    return value


def read_json(checkpoint: Checkpoint, name: str) -> Document:
    """A file that the checkpoint lacks reads as an empty object."""
    origin = f"{checkpoint.origin}/{name}"
    fields = parse_json(checkpoint, name) if name in checkpoint.files else {}
    if not isinstance(fields, dict):
        raise ModelFileError(f"{origin} does not hold a JSON object; download it again")
    return Document(origin, fields)
