"""A saved sequence's pictures, which it needs whenever their rows must be evaluated again.

Little-endian u32s: the numbers of spans and of tiles; for each span its start, its tile's index,
its first row, the row after its last, and its placeholder; and for each tile its height, width,
rows and columns, which 32 bytes of its tower's identity and then its pixels follow.
"""

import struct

import numpy as np

from surefoot.errors import SavedStateError
from surefoot.scheduler.picture_rows import Spans
from surefoot.util.interrupts import reraise_interrupt
from surefoot.vision.spans import Span, Tile

_COUNTS = struct.Struct("<2I")
_SPAN = struct.Struct("<5I")
_TILE = struct.Struct("<4I32s")


def bytes_of(spans: Spans) -> bytes:
    tiles = {span.tile.digest: span.tile for span in spans}
    indices = {digest: index for index, digest in enumerate(tiles)}
    parts = [_COUNTS.pack(len(spans), len(tiles))]
    for span in spans:
        index, rows = indices[span.tile.digest], span.rows
        parts.append(_SPAN.pack(span.start, index, rows.start, rows.stop, span.placeholder))
    for tile in tiles.values():
        parts.append(_TILE.pack(*tile.pixels.shape[:2], tile.rows, tile.columns, tile.tower))
        parts.append(tile.pixels.tobytes())
    return b"".join(parts)


def spans_in(data: memoryview, token_count: int) -> Spans:
    try:
        spans = _read(data)
        if _are_sound(spans, token_count):
            return spans
    except (struct.error, IndexError, OverflowError, ValueError):
        reraise_interrupt()
    raise SavedStateError("The state's pictures are damaged: send the conversation again")


def _read(data: memoryview) -> Spans:
    span_count, tile_count = _COUNTS.unpack_from(data)
    tiles, at = [], _COUNTS.size + span_count * _SPAN.size
    places = _SPAN.iter_unpack(data[_COUNTS.size : at])
    for _ in range(tile_count):
        height, width, rows, columns, tower = _TILE.unpack_from(data, at)
        pixels = np.frombuffer(data, np.uint8, height * width * 3, at + _TILE.size)
        # A view would keep the whole state in memory.
        tiles.append(Tile(pixels.reshape(height, width, 3).copy(), rows, columns, tower))
        at += _TILE.size + pixels.size
    return tuple(
        Span(start, tiles[index], range(first, stop), placeholder)
        for start, index, first, stop, placeholder in places
    )


def _are_sound(spans: Spans, token_count: int) -> bool:
    end = 0
    for span in spans:
        tile = span.tile
        is_in_tile = span.rows.stop <= tile.rows and tile.rows * tile.columns <= tile.pixels.size
        if not (is_in_tile and end <= span.start < span.end <= token_count):
            return False
        end = span.end
    return True
