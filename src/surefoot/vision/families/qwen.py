"""Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen 3.5: about the picture's own size."""

from typing import ClassVar

from surefoot.vision.decoding import Size
from surefoot.vision.families.base import FreeSize, Grid, Spelling

_USUAL_LEAST, _USUAL_MOST = 8, 4096


class Qwen(FreeSize):
    opening, row_token, closing = "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"
    spelling = Spelling(opening + row_token + closing)
    markers = (opening, closing)
    other_families: ClassVar = {
        "qwen2vl_merger": r"(?i)qwen.?2[._]5.?vl",
        "qwen2.5vl_merger": r"(?i)qwen.?2.?vl",
    }

    def grid(self, size: Size) -> Grid:
        nearest = Grid(*(round(side / self.tower.cell) for side in size))
        least, most = self._stated("min") or _USUAL_LEAST, self._stated("max") or _USUAL_MOST
        return self.bounded(nearest, size, least, most)

    def _stated(self, end: str) -> int:
        pixels = self.tower.file.metadata.get(f"clip.vision.image_{end}_pixels")
        return max(pixels // self.tower.cell**2, 0) if isinstance(pixels, int) else 0
