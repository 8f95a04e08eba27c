"""From a picture's file to upright RGB pixels, through Pillow."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from surefoot.errors import PictureError, SurefootError, UnsupportedFeatureError
from surefoot.util.interrupts import imported, reraise_interrupt, suppress
from surefoot.vision.file_formats import readable_format
from surefoot.vision.limits import check_size

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]  # The width and the height.
Filter = Literal["BILINEAR", "BICUBIC", "LANCZOS"]

_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}

# Up to a 4K screen's, every pixel goes through the filter, as it did in training. A larger picture
# is first shrunk by a whole factor, which stops this many times above the size that is wanted.
_MOST_EXACT_PIXELS = 9_000_000
_JPEG_GAP = 1.5  # Its decoder drops frequencies, which blurs less than averaging does.
_AVERAGING_GAP = 3.0
_CHUNK_PIXELS = 1 << 16  # More than the longest side, and few enough to stay in the CPU's cache.

_WHITE, _GREY, _BLACK = 255, 128, 0
_FAINT = 32  # A difference of brightness, or an opacity, that is hard to see.
_MOST_HIDDEN_BY_WHITE = 0.1


class Decoded(NamedTuple):
    """A caller's PIL image, in RGB."""

    image: "Image"
    orientation: int

    @classmethod
    def of(cls, given: "Image") -> "Decoded":
        """A copy, since the caller may go on to draw on it, unless that would take much memory."""
        if getattr(given, "tile", None) and getattr(given, "fp", True) is None:
            raise PictureError("The image's file was closed unread: call its load() before that")
        with _reading():
            check_size(*given.size)
            orientation, image = _orientation(given), _as_rgb(given)
            is_shared = image is given and not _is_large(given.size)
            return cls(image.copy() if is_shared else image, orientation)

    def chunks(self) -> Iterator[bytes]:
        """All that tells it from another, a little at a time."""
        width, height = self.image.size
        yield f"{width} {height} {self.orientation} ".encode()
        step = _CHUNK_PIXELS // width
        with _reading():
            for top in range(0, height, step):
                yield self.image.crop((0, top, width, min(top + step, height))).tobytes()


class Source:
    """A picture whose header has been read. It can be resized once."""

    def __init__(self, given: bytes | Decoded) -> None:
        self._is_file = not isinstance(given, Decoded)
        if isinstance(given, Decoded):
            self._image, self._orientation = given
        else:
            with _reading():
                self._image = _opened(given)
                check_size(*self._image.size)
                self._orientation = _orientation(self._image)
        self.size = self._turned(self._image.size)

    def resized(self, size: Size, filter: Filter) -> "Image":
        image, is_large = self._image, _is_large(self.size)
        del self._image  # So that each step frees the one before.
        with _reading():
            if is_large and self._is_file:
                image.draft(None, self._turned(tuple(int(side * _JPEG_GAP) for side in size)))
            image = _as_rgb(image)
            if is_large:  # Turning it first would copy every pixel.
                turned = self._turned(size)
                image = image.resize(turned, resampling(filter), reducing_gap=_AVERAGING_GAP)
            return _upright(image, self._orientation).resize(size, resampling(filter))

    def _turned(self, size: tuple[int, ...]) -> Size:
        return (size[1], size[0]) if self._orientation >= 5 else (size[0], size[1])


def pillow() -> ModuleType:
    try:
        return imported("PIL.Image")
    except ImportError:
        raise UnsupportedFeatureError(
            "Reading pictures needs Pillow: install Surefoot with the extra [vision], or run "
            "`pip install pillow`"
        ) from None


def resampling(filter: Filter) -> Any:
    return pillow().Resampling[filter]


def _is_large(size: Size) -> bool:
    return math.prod(size) > _MOST_EXACT_PIXELS


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (SurefootError, MemoryError):
        raise
    except Exception as error:  # Each of Pillow's decoders fails in its own ways.
        reraise_interrupt()
        raise PictureError(f"The picture is damaged or cut off: {str(error)[:200]}") from error


def _opened(data: bytes) -> "Image":
    """`Image.open` would try every plugin, and warn of a size before we could refuse it."""
    name, _, plugin = readable_format(data)
    version = pillow().__version__
    with suppress(ImportError):
        module = imported(f"PIL.{plugin}ImagePlugin")
        if getattr(module, "SUPPORTED", True):
            image: Image = getattr(module, f"{plugin}ImageFile")(io.BytesIO(data))
            return image
    raise PictureError(f"Pillow {version} cannot read {name}: run `pip install -U pillow`")


def _orientation(image: "Image") -> int:
    """Viewers show a picture whose EXIF is damaged, and so do we."""
    if image.format != "TIFF":  # Pillow turns those itself.
        with suppress(Exception):
            # A PNG's own method would decode it, to look past its pixels.
            if (found := pillow().Image.getexif(image).get(_ORIENTATION)) in _TURNS:
                return int(found)
    return 1


def _upright(image: "Image", orientation: int) -> "Image":
    return image.transpose(pillow().Transpose[_TURNS[orientation]]) if orientation > 1 else image


def _as_rgb(image: "Image") -> "Image":
    image.load()
    if image.mode.startswith(("I", "F")):
        image = _as_8_bits(image)
    if image.has_transparency_data:
        image = image.convert("LA") if image.mode == "La" else image
        return _on_background(image if image.mode == "RGBA" else image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _as_8_bits(image: "Image") -> "Image":
    """Pillow's own conversion clips. Integers and floats state no range, so their values choose."""
    values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    low, high = min(float(values.min()), 0), float(values.max())
    ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    high = next((top for top in ranges if high <= top and not low), high)
    values -= low
    values *= 255 / ((high - low) or 1)
    grey: Image = pillow().fromarray(np.rint(values, out=values).astype(np.uint8))
    return grey


def _on_background(image: "Image") -> "Image":
    """White, unless that would hide what is drawn, as it would a logo for a dark page."""
    opacity = image.getchannel("A")
    if opacity.getextrema() == (255, 255):
        return image.convert("RGB")
    counts = image.convert("L").histogram(opacity.point(lambda value: 255 * (value >= _FAINT)))

    def hidden_by(shade: int) -> int:
        return sum(counts[max(shade - _FAINT, 0) : shade + _FAINT])

    is_light = hidden_by(_WHITE) > _MOST_HIDDEN_BY_WHITE * sum(counts)
    shade = min(_BLACK, _GREY, _WHITE, key=hidden_by) if is_light else _WHITE
    background: Image = pillow().new("RGB", image.size, (shade,) * 3)
    background.paste(image, mask=opacity)
    return background
