"""What a model file's name, place and last bytes say about its download."""

import os
import re
from pathlib import Path

from surefoot.store.cache import cache_root

# Unlike the parts of a split model, these are one file cut up, as `split` does it.
_PIECE = re.compile(r"\.gguf(\.part\d+of\d+|-split-[a-z])$", re.IGNORECASE)
_CHUNK_BYTES = 2**16


def advice_for_damaged(path: Path) -> str:
    """A sentence, for a file that merely asking for again will not mend; or nothing."""
    if _PIECE.search(path.name):
        return (
            "By its name it is one piece of a file: join all the pieces in order, with `cat` or "
            "`copy /b`"
        )
    is_downloaded = any(
        folder.name == "snapshots" and folder.parent.name.startswith("models--")
        for folder in path.parents
    )
    if is_downloaded or path.is_relative_to(cache_root()):
        return f"It is cached, so first delete {os.path.realpath(path)}"
    return ""


def ends_in_zeros(path: Path, count: int) -> bool:
    """A download manager makes the whole file first, and then fills it."""
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        for stop in range(end, max(end - count, 0), -_CHUNK_BYTES):
            start = file.seek(max(stop - _CHUNK_BYTES, end - count, 0))
            if file.read(stop - start).strip(b"\0"):
                return False
    return True
