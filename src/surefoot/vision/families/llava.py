"""LLaVA 1.5: the picture in the middle of a square of the mean colour, as it was trained."""

from typing import TYPE_CHECKING, ClassVar

from surefoot.errors import UnsupportedModelError
from surefoot.vision.decoding import Source, pillow, resampling
from surefoot.vision.families.base import Spelling, Square

if TYPE_CHECKING:
    from PIL.Image import Image

    from surefoot.native.tower import Tower

# A longer picture is shrunk before it is padded, or a strip would make a huge square.
_LONGEST_PADDED, _SHRUNK = 4096, 1024


class Llava(Square):
    row_token = "<image>"
    spelling = Spelling(row_token, gap="\n", leads=True, chat_format="llava-1-5")
    other_families: ClassVar = {"mlp": r"\[IMG\]|<end_of_utterance>"}

    @classmethod
    def check(cls, tower: "Tower", signs: str = "") -> None:
        if any(tower.file.integers("clip.vision.image_grid_pinpoints")):
            raise UnsupportedModelError(
                "The projector is LLaVA 1.6's (LLaVA-NeXT), whose tiles are not supported: use "
                "LLaVA 1.5, or another family that can see"
            )
        super().check(tower, signs)

    def resized(self, source: Source) -> "Image":
        side = longest if (longest := max(source.size)) <= _LONGEST_PADDED else _SHRUNK
        width, height = (max(round(each * side / longest), 1) for each in source.size)
        mean = tuple(int(255 * each) for each in self.tower.mean)
        square: Image = pillow().new("RGB", (side, side), mean)
        corner = (side - width) // 2, (side - height) // 2
        square.paste(source.resized((width, height), self.filter), corner)
        return square.resize((self.tower.side,) * 2, resampling(self.filter))
