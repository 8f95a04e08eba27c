"""Gemma 3, which stretches a picture to a square, and Gemma 4, which scales it to a budget."""

import math

from surefoot.vision.decoding import Size
from surefoot.vision.families.base import FreeSize, Grid, Spelling, Square

_USUAL_BUDGET = 280


class Gemma3(Square):
    spelling = Spelling("<start_of_image>", trims=True)
    row_token = "<image_soft_token>"
    markers = ("<start_of_image>", "<end_of_image>")
    opening, closing = "\n\n<start_of_image>", "<end_of_image>\n\n"
    filter = "BILINEAR"


class Gemma4(FreeSize):
    opening, row_token, closing = "<|image>", "<|image|>", "<image|>"
    spelling = Spelling(row_token, trims=True)
    markers = (opening, closing)

    def grid(self, size: Size) -> Grid:
        least, most, ceiling = self.budget
        budget = min(most or max(_USUAL_BUDGET, least or 0), ceiling)
        scale = math.sqrt(budget * self.tower.cell**2 / math.prod(size))
        sides = (math.floor(scale * side / self.tower.cell) for side in size)
        return self.bounded(Grid(*(min(max(side, 1), budget) for side in sides)), size, 1, budget)
