"""Pixtral and Mistral 3: the picture's own size, with a token after each row of the grid."""

import math
from collections.abc import Iterator

from surefoot.vision.decoding import Size, Source
from surefoot.vision.families.base import FreeSize, Grid, Piece, Spelling

_USUAL_EDGE = 1540
_BREAK, _END = "[IMG_BREAK]", "[IMG_END]"


class Pixtral(FreeSize):
    row_token = "[IMG]"
    spelling = Spelling(row_token)
    markers = (_BREAK, _END)

    def grid(self, size: Size) -> Grid:
        shrink = max(max(size) / (self.tower.longest_edge or _USUAL_EDGE), 1)
        sides = (max(math.floor(side / shrink), 1) for side in size)
        grid = Grid(*(math.ceil(side / self.tower.cell) for side in sides))
        return self.bounded(grid, size, 1, grid.count)

    def pieces(self, source: Source) -> Iterator[Piece]:
        whole = self.band(self.resized(source))
        for row in whole.rows:
            yield whole._replace(rows=range(row, row + 1))
            yield _END if row == whole.rows[-1] else _BREAK
