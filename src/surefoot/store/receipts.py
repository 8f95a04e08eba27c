"""Which files in the hub's cache we fetched. Other programs share it, and theirs are not ours
to delete."""

import hashlib
import os
from pathlib import Path

from surefoot.store.cache import cache_root
from surefoot.util.interrupts import suppress


def write_receipt(path: Path) -> None:
    with suppress(OSError):  # Without one, the file only stays.
        receipt = _receipt(path)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.write_text(_stamp(path), "ascii")


def was_fetched(path: Path) -> bool:
    """False too for one that was deleted since, and that another program brought back."""
    with suppress(OSError, ValueError):
        return _receipt(path).read_text("ascii") == _stamp(path)
    return False


def drop_receipt(path: Path) -> None:
    _receipt(path).unlink(missing_ok=True)


def _stamp(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size} {int(stat.st_mtime)}"


def _receipt(path: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    return cache_root() / "fetched" / digest[:32]
