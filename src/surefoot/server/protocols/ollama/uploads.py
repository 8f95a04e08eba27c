"""Blobs, which go to the disk as they arrive."""

import asyncio
import shutil
from contextlib import ExitStack

from fastapi import Request

from surefoot.server.refusals import RefusalError
from surefoot.store.cache import cache_root
from surefoot.store.catalog import BlobWriter

PREFIX = "/api/blobs/"

_PIECE_BYTES = 4 << 20
_SPARE_DISK_BYTES = 256 << 20  # No client may fill the disk to its end.


async def receive(request: Request, digest: str, limit: int) -> None:
    """Nothing is kept of one that is cut off, is too large, or has another digest."""
    declared = request.headers.get("content-length", "")
    length = int(declared) if declared.isdecimal() else 0
    _check_size(length, limit)
    with ExitStack() as stack:
        blob = stack.enter_context(BlobWriter(digest))
        _check_disk(length)
        piece = bytearray()
        async for part in request.stream():
            piece += part
            _check_size(blob.size + len(piece), limit)
            if len(piece) >= _PIECE_BYTES:
                await asyncio.to_thread(_write, blob, bytes(piece))
                piece.clear()
        await asyncio.to_thread(_write, blob, bytes(piece))
        await asyncio.to_thread(stack.pop_all().close)  # It waits for the disk.


def _write(blob: BlobWriter, data: bytes) -> None:
    _check_disk(len(data))
    blob.write(data)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RefusalError(413, f"The upload is larger than max_upload_bytes, which is {limit}")


def _check_disk(size: int) -> None:
    if size + _SPARE_DISK_BYTES > shutil.disk_usage(cache_root()).free:
        raise RefusalError(507, "The server's disk has no room for the upload: delete some models")
