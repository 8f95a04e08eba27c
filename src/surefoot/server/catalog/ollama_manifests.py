"""The layout of Ollama's store: names lead to manifests, and those to blobs."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

_LAYER_TYPE = "application/vnd.ollama.image."
_DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")
# The newer first. Beside it, the older may hold an outdated copy for Ollama's earlier versions.
_FOLDERS = ("manifests-v2", "manifests")
_DEFAULT_HOSTS = ("registry.ollama.ai", "ollama.com")
# A tag may have a variant for each of Ollama's runners. These two read GGUF.
_RUNNERS = ("llamacpp", "ggml")


class Manifest(NamedTuple):
    digest: str
    layers: dict[str, list[Path]]  # By their kind, such as "model".
    renderer: str  # Names the code by which Ollama formats a newer model's chats.


def named_manifests(root: Path) -> Iterator[tuple[str, Path]]:
    for folder in _FOLDERS:
        with suppress(OSError):
            for path in sorted(root.glob(f"{folder}/*/*/*/[!.]*")):
                host, namespace, model, tag = path.parts[-4:]
                name = f"{namespace}/{model}:{tag}"
                is_usual = host in _DEFAULT_HOSTS
                yield name.removeprefix("library/") if is_usual else f"{unquote(host)}/{name}", path


def read_manifest(path: Path) -> Manifest:
    """Raises whatever faulty JSON of the wrong shape does."""
    blobs = path.parents[4] / "blobs"
    contents = json.loads(text := path.read_bytes())
    if variants := contents.get("manifests"):
        contents, text = _gguf_variant(variants, blobs) or ({"layers": []}, text)
    return Manifest(
        hashlib.sha256(text).hexdigest(), _layers(contents, blobs), _renderer(contents, blobs)
    )


def _gguf_variant(variants: Any, blobs: Path) -> tuple[Any, bytes] | None:
    """The best one that was downloaded. A list holds each, or else the digest of its blob."""
    for runner in (*_RUNNERS, ""):
        for variant in (each for each in variants if each.get("runner", "") == runner):
            with suppress(FileNotFoundError):
                is_inline = bool(variant.get("layers"))
                text = (
                    json.dumps(variant).encode()
                    if is_inline
                    else _blob(variant, blobs).read_bytes()
                )
                weights = _layers(contents := json.loads(text), blobs).get("model")
                if weights and all(part.exists() for part in weights):
                    return contents, text
    return None


def _layers(manifest: Any, blobs: Path) -> dict[str, list[Path]]:
    layers = defaultdict(list)
    for layer in manifest["layers"] or ():
        kind = layer["mediaType"].removeprefix(_LAYER_TYPE)
        layers["template" if kind == "prompt" else kind].append(_blob(layer, blobs))  # Its old name
    return dict(layers)


def _blob(layer: Any, blobs: Path) -> Path:
    if not (digest := _DIGEST.fullmatch(layer["digest"])):
        raise ValueError(f"{layer['digest']!r} is no digest")
    return blobs / f"sha256-{digest[1]}"


def _renderer(manifest: Any, blobs: Path) -> str:
    with suppress(FileNotFoundError, KeyError):
        return str(json.loads(_blob(manifest["config"], blobs).read_bytes())["renderer"] or "")
    return ""
