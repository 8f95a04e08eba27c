"""What the families share."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from surefoot.errors import ProjectorMismatchError
from surefoot.vision.decoding import Filter, Size, Source
from surefoot.vision.spans import Tile

if TYPE_CHECKING:
    from PIL.Image import Image

    from surefoot.native.tower import Tower


class Spelling(NamedTuple):
    """How a family's chat templates show a picture."""

    placeholder: str  # What they write for one. The picture's pieces take its place.
    gap: str = ""  # What they put after that.
    leads: bool = False  # They put it before the turn's text.
    trims: bool = False  # They strip the text on either side.
    chat_format: str | None = None  # For a file that has no template, and no markers of turns.


class Budget(NamedTuple):
    """In tokens, for one picture."""

    least: int | None  # As the user asked.
    most: int | None
    ceiling: int  # Holds whatever is asked or usual.


class Grid(NamedTuple):
    columns: int
    rows: int

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.columns * self.rows


class Band(NamedTuple):
    """Some whole rows of a tile's grid."""

    tile: Tile
    rows: range
    placeholder: int


Piece = str | Band  # A text may spell special tokens.


class Family(ABC):
    """Unless it says otherwise, a picture is one tile between two texts."""

    spelling: ClassVar[Spelling]
    row_token: ClassVar[str]  # transformers puts it in each row. A GGUF vocabulary may lack it.
    markers: ClassVar[tuple[str, ...]] = ()  # The vocabulary must have these.
    opening: ClassVar[str] = ""
    closing: ClassVar[str] = ""
    filter: ClassVar[Filter] = "BICUBIC"
    # Some families share an architecture and a width, so the engine cannot tell them apart. By the
    # kind of tower, this matches the name or the template of a model that it is not for.
    other_families: ClassVar[Mapping[str, str]] = {}

    def __init__(self, tower: "Tower", identity: bytes, budget: Budget, placeholder: int) -> None:
        self.check(tower)
        self.tower, self.identity, self.budget = tower, identity, budget
        self.placeholder = placeholder

    @classmethod
    def check(cls, tower: "Tower", signs: str = "") -> None:
        """Raises a ModelError if the engine can run it, but its pictures cannot be laid out, or
        it is not for a model whose names and template are `signs`."""
        if (other := cls.other_families.get(tower.kind)) and (sign := re.search(other, signs)):
            raise ProjectorMismatchError(
                f"the projector belongs to another model: its kind, {tower.kind}, is not for one "
                f"whose name or template has {sign[0]!r}. Use the mmproj that was published with "
                "the model"
            )

    @abstractmethod
    def grid(self, size: Size) -> Grid: ...

    def row_count(self, size: Size) -> int:
        """How many embeddings a picture of that size becomes."""
        return self.grid(size).count

    def pieces(self, source: Source) -> Iterator[Piece]:
        yield from (self.opening, self.band(self.resized(source)), self.closing)

    def resized(self, source: Source) -> "Image":
        columns, rows = self.grid(source.size)
        return source.resized((columns * self.tower.cell, rows * self.tower.cell), self.filter)

    def band(self, image: "Image") -> Band:
        rows, columns = image.height // self.tower.cell, image.width // self.tower.cell
        tile = Tile(np.array(image), rows, columns, self.identity)
        return Band(tile, range(rows), self.placeholder)


class Square(Family):
    def grid(self, size: Size) -> Grid:
        return Grid(*[self.tower.side // self.tower.cell] * 2)


class FreeSize(Family):
    """A picture keeps its shape, as nearly as whole cells can."""

    def bounded(self, grid: Grid, size: Size, usual_least: int, usual_most: int) -> Grid:
        asked = self.budget
        most = min(asked.most or max(usual_most, asked.least or 0), asked.ceiling)
        least = min(asked.least or usual_least, most)
        if grid.count > most:
            grid = self._at_most(size, most)
            least = min(asked.least or 1, most)
        if grid.count >= least:
            return grid
        scale = math.sqrt(least * self.tower.cell**2 / math.prod(size))
        grid = Grid(*(math.ceil(side * scale / self.tower.cell) for side in size))
        return grid if grid.count <= asked.ceiling else self._at_most(size, asked.ceiling)

    def _at_most(self, size: Size, most: int) -> Grid:
        shrink = math.sqrt(math.prod(size) / (most * self.tower.cell**2))
        sides = (math.floor(side / shrink / self.tower.cell) for side in size)
        return Grid(*(min(max(side, 1), most) for side in sides))  # A strip is one cell thick.
