"""Reads llama.cpp's importance matrices: the sums of each input's squares."""

import io
import struct
from contextlib import closing
from pathlib import Path

import numpy as np

from surefoot.convert.documents import reading
from surefoot.convert.importance import Calibration
from surefoot.errors import ModelFileError
from surefoot.native.model_file import ModelFile
from surefoot.native.moments import InputSums

_SQUARES, _COUNTS = ".in_sum2", ".counts"


def is_imatrix(path: Path) -> bool:
    """As against a text. The old format starts with a small number, and so with a zero byte."""
    with reading(path), path.open("rb") as file:
        start = file.read(4)
    return start == b"GGUF" or (start[2:] == b"\0\0" and start[:2] != b"\xff\xfe")


def read_imatrix(path: Path) -> Calibration:
    with reading(path), path.open("rb") as file:
        is_gguf = file.read(4) == b"GGUF"
    sums = _from_gguf(path) if is_gguf else _from_old_format(path)
    for name, (squares, counts, _) in sums.items():
        if not all((np.isfinite(each) & (each >= 0)).all() for each in (squares, counts)):
            raise ModelFileError(
                f"{path} holds NaN, infinity or a negative sum for {name}; get another"
            )
    return Calibration(str(path), sums)


def _from_gguf(path: Path) -> dict[str, InputSums]:
    try:
        file = ModelFile(path)
    except ModelFileError as error:
        raise ModelFileError(f"Cannot read the imatrix {path}: {error}") from None
    with closing(file):
        tensors = {tensor.name: tensor for tensor in file.tensors()}
        names = [name.removesuffix(_SQUARES) for name in tensors if name.endswith(_SQUARES)]
        if not names or not all(name + _COUNTS in tensors for name in names):
            raise ModelFileError(
                f"{path} is a GGUF file, but no imatrix; name a text, or a file from llama-imatrix"
            )
        return {
            name: InputSums(*(file.decode(tensors[name + end]) for end in (_SQUARES, _COUNTS)))
            for name in names
        }


def _from_old_format(path: Path) -> dict[str, InputSums]:
    """A count, and for each tensor its name, a number of calls, and that many times its means."""
    with reading(path):
        data = io.BytesIO(path.read_bytes())

    def take(size: int) -> bytes:
        if len(taken := data.read(size)) != size:
            raise ModelFileError(f"{path} is no text, and no whole imatrix; download it again")
        return taken

    def number() -> int:
        return int(struct.unpack("<I", take(4))[0])

    sums = {}
    for _ in range(number()):
        name, calls = take(number()).decode(errors="replace"), number()
        squares = np.frombuffer(take(4 * number()), "<f4")
        sums[name] = InputSums(squares, np.array([max(calls, 1)], np.float32))
    return sums
