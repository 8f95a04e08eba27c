"""Writes models into a folder that is laid out as Ollama's store is."""

import hashlib
import json


def add_blob(store, contents):
    """Gives what a manifest says of it."""
    (store / "blobs").mkdir(exist_ok=True)
    data = contents if isinstance(contents, bytes) else contents.encode()
    digest = hashlib.sha256(data).hexdigest()
    if not (blob := store / "blobs" / f"sha256-{digest}").exists():  # Ollama writes each once.
        blob.write_bytes(data)
    return {"digest": f"sha256:{digest}", "size": len(data)}


def manifest_of(store, config=None, **layers):
    """A list stands for several layers of one kind."""
    described = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", **add_blob(store, contents)}
        for kind, given in layers.items()
        for contents in (given if isinstance(given, list) else [given])
    ]
    manifest = {"schemaVersion": 2, "layers": described}
    return manifest | ({"config": add_blob(store, config)} if config else {})


def add_to_store(store, name, **layers):
    """`name` is HOST/NAMESPACE/MODEL/TAG."""
    (path := store / "manifests" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(manifest_of(store, **layers)))
    return path
