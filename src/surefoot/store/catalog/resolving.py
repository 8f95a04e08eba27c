"""From what a user typed to an entry, downloading and converting what is missing."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

from surefoot.convert.checkpoint import holds_checkpoint
from surefoot.convert.formats import DEFAULT_FORMAT, checked_format
from surefoot.errors import DownloadError, InvalidArgumentError, ModelNotFoundError
from surefoot.store.catalog.finding import find, nearest
from surefoot.store.catalog.folders import models_in
from surefoot.store.entry import Entry
from surefoot.store.file_kinds import kind_of_file
from surefoot.store.names import hub_name, registry_name
from surefoot.store.sources import as_hub_name, fetch_entry, local_model, missing_path
from surefoot.util.interrupts import suppress
from surefoot.util.text_files import StrPath


def resolve(
    name: StrPath,
    filename: str | None = None,
    *,
    weight_format: str = DEFAULT_FORMAT,
    revision: str | None = None,
    progress: bool = True,
    offline: bool = False,
) -> Entry:
    """A path with a model comes first, then the catalogue, and then the hub or Ollama's registry.

    `filename` is a glob that picks among the GGUF files of a folder or repository. Safetensors
    are converted to `weight_format` once, and cached.
    """
    weight_format, text = checked_format(weight_format), os.fspath(name)
    is_hidden = isinstance(name, str) and hides_a_name(Path(text), text)
    if not is_hidden and (path := local_model(name, filename, weight_format, progress)):
        return Entry(text, path)
    picks = filename is not None or revision is not None or weight_format != DEFAULT_FORMAT
    in_hub = hub_name(text)
    may_be_listed = not picks if in_hub else isinstance(name, str)  # A `Path` is meant as one.
    if may_be_listed and (found := find(text)):
        if picks:
            raise InvalidArgumentError(
                f"{text} is one model, so no file, format or revision can be picked for it"
            )
        return found
    try:
        if in_hub:
            with as_hub_name(name, filename, revision) as (repo_id, filename, revision):
                options: Any = {"revision": revision, "progress": progress, "offline": offline}
                return fetch_entry(repo_id, filename, weight_format=weight_format, **options)
        return _from_registry(name, may_download=not (picks or offline), progress=progress)
    except ModelNotFoundError as error:
        if str(error).startswith(missing_path(name)):
            error.args = (f"{error}{_nearest_path(text) or nearest(text)}",)
        raise


def resolve_model(name: StrPath, filename: str | None = None, **options: Any) -> Path:
    """The GGUF file of what `resolve` finds."""
    return resolve(name, filename, **options).path


def hides_a_name(path: Path, name: str) -> bool:
    """Whether it is a file or folder that holds no model, and is named as a listed one is."""
    if not os.path.exists(path) or kind_of_file(path) or not find(name):
        return False
    with suppress(OSError):
        return not (holds_checkpoint(os.listdir(path)) or models_in(path))
    return True


def _from_registry(name: StrPath, *, may_download: bool, progress: bool) -> Entry:
    text, missing = os.fspath(name), missing_path(name)
    parsed = registry_name(text) if isinstance(name, str) else None
    if (
        not parsed
        or os.path.lexists(text)
        or (parsed.namespace != "library" and not parsed.has_host)
    ):
        raise ModelNotFoundError(missing)
    is_only_a_name = parsed.has_host or ":" in text
    if not may_download or (not is_only_a_name and _nearest_path(text)):
        raise ModelNotFoundError(f"{missing}. To download that name, run `surefoot pull {text}`")

    import time

    from surefoot.store.catalog import registry

    try:
        return registry.download(parsed, lambda *_: None, time.sleep, progress)
    except ModelNotFoundError as error:
        raise ModelNotFoundError(f"{missing}. {error}") from None
    except DownloadError as error:
        raise DownloadError(f"{missing}. {error}{nearest(text)}") from error


def _nearest_path(text: str) -> str:
    """A sentence about a model's file or a folder that is named much the same, or nothing."""
    folder, name = os.path.split(os.path.expanduser(text))
    stems = {}
    with suppress(OSError, ValueError), os.scandir(folder or ".") as listing:
        for each in listing:
            if each.name != name and (each.name.lower().endswith(".gguf") or each.is_dir()):
                stems[each.name.lower().removesuffix(".gguf")] = each.name
    near = difflib.get_close_matches(
        re.sub(r"\.g[a-z]{1,4}$", "", name.lower()), stems, n=1, cutoff=0.8
    )
    return f". Did you mean {os.path.join(folder, stems[near[0]])}?" if near else ""
