"""The largest pictures that are read."""

from surefoot.errors import ContextOverflowError, PictureError

MAX_PICTURES = 256  # In one conversation.
MAX_BYTES = 128 << 20  # Of a file.
MAX_PIXELS = 80_000_000  # Pillow takes what is a little larger for a decompression bomb.
MAX_SIDE = 65_535  # As in a JPEG. Resizing takes memory by the length of a side.


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise PictureError(
            f"The picture's file is larger than the limit of {MAX_BYTES >> 20} MiB: scale it down, "
            "or save it as a JPEG"
        )


def check_size(width: int, height: int) -> None:
    if width < 1 or height < 1:
        raise PictureError(f"The picture is empty: it has {width} by {height} pixels")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise PictureError(
            f"The picture has {width:,} by {height:,} pixels, but the limit is {MAX_PIXELS:,} in "
            f"all and {MAX_SIDE:,} on a side: scale it down"
        )


def check_count(count: int) -> None:
    """As with too many tokens, whoever can shorten the conversation should."""
    if count > MAX_PICTURES:
        raise ContextOverflowError(
            f"The conversation has more than the limit of {MAX_PICTURES} pictures: leave some out"
        )
