"""A picture's place in a prompt.

Each of its rows has a negative id that is drawn from its content. So whatever compares prompts,
from prefix reuse to a cache on disk, tells pictures apart without knowing of them.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from surefoot.util.lazy import lazy_property

Pixels = NDArray[np.uint8]  # [height][width][red, green, blue]


@dataclass(frozen=True, eq=False)
class Tile:
    """What a tower encodes at once: a whole picture, or one piece of it."""

    pixels: Pixels
    rows: int  # Of the grid of embeddings that it becomes.
    columns: int
    tower: bytes  # Identifies the tower, since another gives other embeddings.

    @lazy_property
    def digest(self) -> bytes:
        digest = hashlib.sha256(self.tower + repr(self.pixels.shape).encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        return digest.digest()

    @lazy_property
    def ids(self) -> list[int]:
        drawn = hashlib.shake_256(self.digest).digest(4 * self.rows * self.columns)
        ids: list[int] = (np.frombuffer(drawn, "<i4") | np.int32(-(2**31))).tolist()
        return ids


@dataclass(frozen=True)
class Span:
    """Some whole rows of a tile's grid, which lie together in a prompt."""

    start: int  # In the prompt.
    tile: Tile
    rows: range
    placeholder: int  # The token that callers are shown in place of each id.

    @property
    def embeddings(self) -> slice:
        """Which of its tile's it takes."""
        return slice(self.rows.start * self.tile.columns, self.rows.stop * self.tile.columns)

    @property
    def ids(self) -> list[int]:
        return self.tile.ids[self.embeddings]

    @property
    def end(self) -> int:
        return self.start + len(self.rows) * self.tile.columns
