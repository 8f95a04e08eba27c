"""Enters in the catalogue what versions without one downloaded. They left only listings."""

import glob
import json
import os
from pathlib import Path

from surefoot.errors import ModelError
from surefoot.store import downloads
from surefoot.store.cache import cache_root, converted_path
from surefoot.store.entry import Entry
from surefoot.store.file_kinds import kind_of_file
from surefoot.store.hub_cache import CacheFolder
from surefoot.store.listings import CATALOGUED, lacks_its_adapter
from surefoot.store.parts import parts_of
from surefoot.store.receipts import write_receipt
from surefoot.store.records import NAMED, files_in_use
from surefoot.store.selection import choose_gguf, gguf_files, tag_for
from surefoot.util.atomic import atomic_write
from surefoot.util.interrupts import suppress

# A listing was saved when its download and conversion ended. A file that is older than this, or
# newer than the listing, came from another program.
_LONGEST_DOWNLOAD_SECONDS = 86400


def adopt_earlier_downloads() -> None:
    waiting = []
    for path in (cache_root() / "listings").glob("*/*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            if CATALOGUED not in (record := json.loads(path.read_bytes())):
                waiting.append((int(record["saved_ns"]), path, record))
    for saved_ns, path, record in sorted(waiting, key=lambda each: each[0]):
        with suppress(OSError, ValueError, KeyError, TypeError):
            repo_id, files = path.parent.name.replace("--", "/"), list(record["files"])
            _adopt(repo_id, record["revision"], record["commit"], files, saved_ns / 1e9)
            with atomic_write(path) as draft:
                draft.write_text(json.dumps(record | {CATALOGUED: True}), encoding="utf-8")


def _adopt(repo_id: str, revision: str, commit: str, files: list[str], saved: float) -> None:
    from surefoot.store.hub import default_cache

    folder = CacheFolder.of(default_cache(), repo_id, uses_links=True)
    found = {name: path for name in files if (path := folder.find(commit, name))}
    found = {name: path for name, path in found.items() if path.stat().st_mtime <= saved + 2}
    for path in found.values():
        if path.stat().st_mtime > saved - _LONGEST_DOWNLOAD_SECONDS:
            write_receipt(path)

    def note(tag: str | None, path: Path, sources: list[Path]) -> None:
        pulled = [each.name for each in NAMED.all() if each.path == path and each.origin == "hub"]
        for name in pulled or [downloads.name_of(repo_id, tag, revision)]:
            downloads.note(Entry(name, path, "hub", sources=tuple(sources)))

    usual = None
    with suppress(ModelError):
        usual = choose_gguf(files, repo_id)
    for name in gguf_files(found):
        if kind_of_file(found.get(name, folder.path)) != "companion" and name in found:
            parts = [found[part] for part in parts_of(name)[1:] if part in found]
            note(None if name == usual else tag_for(name, files), found[name], parts)
    any_format = converted_path(glob.escape(repo_id), f"{commit[:12]}*", "*")
    sources = [path for name, path in found.items() if not name.lower().endswith(".gguf")]
    for path in sorted(
        any_format.parent.glob(any_format.name), key=lacks_its_adapter, reverse=True
    ):
        weight_format = path.stem.rpartition("-")[2]
        is_usual = weight_format == "q8_0"
        note(("converted" if usual else None) if is_usual else weight_format, path, sources)


def unnamed_conversions() -> list[Entry]:
    """Of the user's own folders, mostly. Each goes by its file's name."""
    used = files_in_use()
    paths = sorted((cache_root() / "converted").glob("*.gguf"))
    return [Entry(p.stem, p, "converted") for p in paths if os.path.realpath(p) not in used]
