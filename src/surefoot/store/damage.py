"""What a model file's name and place say about its download."""

import os
import re
from pathlib import Path

from surefoot.store.cache import cache_root
from surefoot.store.parts import parts_of

# Unlike the parts of a split model, these are one file cut up, as `split` does it.
_PIECE = re.compile(r"\.gguf(\.part\d+of\d+|-split-[a-z])$", re.IGNORECASE)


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
        files = [os.path.realpath(path.with_name(name)) for name in parts_of(path.name)]
        return f"It is cached, so first delete {' and '.join(filter(os.path.exists, files))}"
    return ""
