"""What a search for a model's projector gives."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from surefoot.store.entry import size_of


class Watch(NamedTuple):
    """The callbacks are those of `hub.Repository`."""

    progress: bool
    on_download: Callable[[str, int, int], None] | None
    pause: Callable[[float], None] | None


@dataclass(frozen=True)
class Projector:
    name: str  # For messages.
    size: int  # Of its file, in bytes. It is 0 for one that has yet to be converted.
    here: Path | None  # Its file, if that was on this disk when it was found.
    bring: Callable[[Watch], Path]

    @classmethod
    def at(cls, path: Path) -> "Projector":
        place = path.absolute()
        return cls(str(path), size_of(path), place, lambda _: place)

    def path(
        self,
        *,
        progress: bool | None = None,
        on_download: Callable[[str, int, int], None] | None = None,
        pause: Callable[[float], None] | None = None,
    ) -> Path:
        """May download or convert. For a tower inside the model's file, it is the model's path.

        Bars are drawn on a terminal, unless `progress` says otherwise.
        """
        if progress is None:
            progress = sys.stderr is not None and sys.stderr.isatty()
        return self.bring(Watch(progress, on_download, pause))


@dataclass(frozen=True)
class Blind:
    """Stands in for the projector of a model that has none."""

    # It ends a sentence that begins "The model cannot see: ", and names the cure.
    reason: str = (
        "no projector came with it. Use a vision model, or name this one's mmproj file with "
        "mmproj (--mmproj)"
    )


def own_file(found: Projector | Blind, model: Path) -> str:
    """For a Modelfile's second FROM. Nothing, if that is inside the model or not on this disk."""
    here = found.here if isinstance(found, Projector) else None
    return str(here) if here and here != model.absolute() else ""
