"""An entry whose GGUF weights are written anew, in another format."""

import hashlib
import os
from dataclasses import replace

from surefoot.convert.formats import checked_format
from surefoot.errors import InvalidArgumentError, UnsupportedModelError
from surefoot.store.cache import converted_path
from surefoot.store.entry import Entry
from surefoot.store.parts import parts_of
from surefoot.store.projectors.bringing import bring_projector


def quantized(base: Entry, weight_format: str) -> Entry:
    """It keeps the defaults, the adapters and the projector, and does not need the old weights."""
    from surefoot.convert.requantizing import convert_gguf

    weight_format = checked_format(weight_format)
    path = converted_path("quantized", _version(base), weight_format)
    if not path.is_file():
        try:
            convert_gguf(base.path, path, weight_format, False)
        except (InvalidArgumentError, UnsupportedModelError) as error:  # A client knows no path.
            raise type(error)(str(error).replace(str(base.path), base.name)) from None
    # The new file could not find one by its place. A tower inside the old file is copied with it.
    projector = base.projector or bring_projector(base, progress=False)
    if projector and os.path.realpath(projector) == os.path.realpath(base.path):
        projector = None
    modelfile = base.modelfile
    if modelfile.digest:  # Clients tell models apart by it.
        digest = hashlib.sha256(f"{modelfile.digest} {weight_format}".encode()).hexdigest()
        modelfile = replace(modelfile, digest=digest)
    return replace(base, path=path, projector=projector, modelfile=modelfile, sources=())


def _version(entry: Entry) -> str:
    stamps: list[object] = []
    for name in parts_of(entry.path.name):
        if (part := entry.path.with_name(name)).is_file():  # Opening the model names a missing one.
            status = part.stat()
            stamps.append((os.path.realpath(part), status.st_size, status.st_mtime_ns))
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()[:12]
