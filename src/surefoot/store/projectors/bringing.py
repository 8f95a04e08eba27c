"""Has a model's projector on this disk now, for those who will not wait for the first picture."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from surefoot.errors import DownloadError, ModelError, ModelWarning
from surefoot.store.entry import Entry
from surefoot.store.projectors.finding import projector_of
from surefoot.store.projectors.projector import Blind
from surefoot.util.warn import warn


def bring_projector(entry: Entry, **watching: Any) -> Path | None:
    """`watching` is for `Projector.path`. None is for a model that cannot see."""
    try:
        projector = projector_of(entry)
    except ModelError:  # Loading it says why.
        return None
    with text_only_after_a_fault(entry.name):
        return None if isinstance(projector, Blind) else projector.path(**watching)
    return None


@contextmanager
def text_only_after_a_fault(name: str) -> Iterator[None]:
    """Many checkpoints that were tuned on text keep a vision model's config, but not its tower."""
    try:
        yield
    except DownloadError:
        raise
    except ModelError as error:
        warn(
            f"{name} will take only text, since its vision tower does not convert. {error}",
            ModelWarning,
        )
