"""Reads the file that a path or a URL names."""

import base64
import os
import stat
import time
from typing import TYPE_CHECKING

from surefoot.errors import PictureError
from surefoot.util.interrupts import reraise_interrupt
from surefoot.vision.limits import MAX_BYTES, check_bytes

if TYPE_CHECKING:
    from urllib.request import Request

SILENCE_SECONDS = 30.0
DOWNLOAD_SECONDS = 120.0
_CHUNK = 1 << 20
_LONGEST_SHOWN = 200


def read_file(path: str) -> bytes:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            status = os.fstat(file.fileno())
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0  # A pipe states none.
            data = b"" if size > MAX_BYTES else file.read(size or MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reraise_interrupt()
        reason = getattr(error, "strerror", None) or error
        raise PictureError(f"Cannot read the picture {shown(path)}: {reason}") from None
    check_bytes(max(size, len(data)))
    return data


def read_url(url: str) -> bytes:
    import urllib.request  # It is slow to import.

    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() == "file":
        # People write a relative path, or a drive, where the host should be.
        return read_file(urllib.request.url2pathname(rest.removeprefix("localhost")))
    if scheme.lower() not in ("http", "https"):
        raise PictureError(f"Cannot open {shown(url)}: a URL must be data:, file:, http: or https:")
    data, deadline = bytearray(), time.monotonic() + DOWNLOAD_SECONDS
    try:
        with urllib.request.urlopen(_request(url.strip()), timeout=SILENCE_SECONDS) as response:
            size = response.length or 0
            while max(size, len(data)) <= MAX_BYTES and (chunk := response.read1(_CHUNK)):
                data += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError(f"it takes more than {DOWNLOAD_SECONDS:.0f} seconds")
    except Exception as error:  # urllib, http.client, ssl and the codecs each have their own.
        reraise_interrupt()
        raise PictureError(f"Cannot download the picture {shown(url)}: {error}") from None
    check_bytes(max(size, len(data)))
    if len(data) < size:
        raise PictureError(f"Cannot download the picture {shown(url)}: it was cut off")
    return bytes(data)


def _request(url: str) -> "Request":
    from urllib.parse import quote, unquote_to_bytes, urlsplit
    from urllib.request import Request

    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")  # urllib would take it all for the host.
    path, query = (quote(each, safe="%/:=&?~+!$,;'@()*[]") for each in (parts.path, parts.query))
    # Many sites refuse urllib's own name.
    address = parts._replace(netloc=host, path=path, query=query).geturl()
    request = Request(address, headers={"User-Agent": "surefoot"})
    if user:
        secret = base64.b64encode(unquote_to_bytes(user)).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    return request


def shown(name: str) -> str:
    """Short, and without a URL's password or query."""
    scheme, is_url, rest = name[: 10 * _LONGEST_SHOWN].partition("://")
    if is_url:
        host, slash, path = rest.partition("?")[0].partition("/")
        name = f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
    return repr(name if len(name) <= _LONGEST_SHOWN else name[:60] + "...")
