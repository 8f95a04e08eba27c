"""Idefics3 and SmolVLM: square tiles, row by row, and then an overview of the whole picture."""

import math
from collections.abc import Iterator

from surefoot.vision.decoding import Size, Source, resampling
from surefoot.vision.families.base import Grid, Piece, Spelling, Square

_AROUND = "<fake_token_around_image>"
_USUAL_TILES = 4  # Along the longer side, in every published model.
_LONGEST_EDGE = 4096


class Idefics3(Square):
    row_token = "<image>"
    spelling = Spelling(row_token)
    markers = (_AROUND,)  # The first models spell the others as plain text.
    filter = "LANCZOS"

    def row_count(self, size: Size) -> int:
        return self._rows_of(self._tiles(self._scaled(size)))

    def pieces(self, source: Source) -> Iterator[Piece]:
        side, filter = self.tower.side, resampling(self.filter)
        tiles = self._tiles(scaled := self._scaled(source.size))
        whole = source.resized(scaled, self.filter)
        whole = whole.resize((tiles.columns * side, tiles.rows * side), filter)
        if tiles.count > 1:
            for row in range(tiles.rows):
                for column in range(tiles.columns):
                    left, top = column * side, row * side
                    yield f"{_AROUND}<row_{row + 1}_col_{column + 1}>"
                    yield self.band(whole.crop((left, top, left + side, top + side)))
                yield "\n"
            yield "\n"
        yield from (f"{_AROUND}<global-img>", self.band(whole.resize((side, side), filter)))
        yield _AROUND

    def _scaled(self, size: Size) -> Size:
        """To the model's own edge, or as many tiles less as the budget needs."""
        side = self.tower.side
        edge = min(self.tower.longest_edge or _USUAL_TILES * side, _LONGEST_EDGE)
        while edge > side and self._rows_of(self._tiles(_to(edge, size))) > self.budget.ceiling:
            edge = (edge - 1) // side * side
        return _to(edge, size)

    def _tiles(self, scaled: Size) -> Grid:
        side = self.tower.side
        along = math.ceil(max(scaled) / side)
        across = max(math.ceil(_shorter_side(along * side, scaled) / side), 1)
        return Grid(along, across) if scaled[0] >= scaled[1] else Grid(across, along)

    def _rows_of(self, tiles: Grid) -> int:
        return (tiles.count + (tiles.count > 1)) * (self.tower.side // self.tower.cell) ** 2


def _to(edge: int, size: Size) -> Size:
    shorter = _shorter_side(edge, size)
    even = max(shorter + shorter % 2, 1)
    return (edge, even) if size[0] >= size[1] else (even, edge)


def _shorter_side(longer: int, size: Size) -> int:
    """In floating point, since its rounding can add a row of tiles, as it did in training."""
    aspect = size[0] / size[1]
    return int(longer / aspect if aspect >= 1 else longer * aspect)
