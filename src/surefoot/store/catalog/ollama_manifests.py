"""Ollama's manifests, in its store or from its registry: names lead to those, and they to blobs."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from surefoot.errors import UnsupportedModelError
from surefoot.store.catalog.blobs import blob_name, joined
from surefoot.store.entry import Entry, Modelfile, Origin

# What JSON of the wrong shape raises.
MANIFEST_FAULTS = (ValueError, LookupError, TypeError, AttributeError)

_LAYER_TYPE = "application/vnd.ollama.image."
# The newer first. Beside it, the older may hold an outdated copy for Ollama's earlier versions.
_FOLDERS = ("manifests-v2", "manifests")
_DEFAULT_HOSTS = ("registry.ollama.ai", "ollama.com")
# A tag may have a variant for each of Ollama's runners. These two read GGUF.
_RUNNERS = ("llamacpp", "ggml", "")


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
    return manifest_of(contents, text, blobs)


def manifest_of(contents: Any, text: bytes, blobs: Path) -> Manifest:
    return Manifest(
        hashlib.sha256(text).hexdigest(), layers_of(contents, blobs), _renderer(contents, blobs)
    )


def entry_of(name: str, origin: Origin, manifest: Manifest) -> Entry:
    layers = manifest.layers
    if "model" not in layers:
        raise no_weights_error(name)
    weights, parts = joined(name, layers["model"])
    projector, draft = (layers.get(kind, [None])[-1] for kind in ("projector", "draft"))
    adapters = tuple(layers.get("adapter", ()))
    return Entry(name, weights, origin, _modelfile(manifest), adapters, projector, draft, parts)


def no_weights_error(name: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{name} has no GGUF weights: it runs in Ollama's cloud, or is kept in another format"
    )


def gguf_variants(variants: Any) -> list[Any]:
    """Of a list of manifests, the best first."""
    return [each for runner in _RUNNERS for each in variants if each.get("runner", "") == runner]


def _modelfile(manifest: Manifest) -> Modelfile:
    """A later layer replaces an earlier one of its kind, but parameters add up."""
    templates, systems, messages, parameters = (
        [blob.read_bytes().decode() for blob in manifest.layers.get(kind, ())]
        for kind in ("template", "system", "messages", "params")
    )
    licenses = (blob for blob in manifest.layers.get("license", ()) if blob.exists())
    return Modelfile(
        digest=manifest.digest,
        template=templates[-1] if templates else "",
        renderer=manifest.renderer,
        system=systems[-1] if systems else "",
        messages=tuple(dict(message) for message in json.loads(messages[-1])) if messages else (),
        parameters={key: value for each in parameters for key, value in json.loads(each).items()},
        licenses=tuple(blob.read_bytes().decode(errors="replace") for blob in licenses),
    )


def _gguf_variant(variants: Any, blobs: Path) -> tuple[Any, bytes] | None:
    """The best one that was downloaded. A list holds each, or else the digest of its blob."""
    for variant in gguf_variants(variants):
        with suppress(FileNotFoundError):
            is_inline = bool(variant.get("layers"))
            text = json.dumps(variant).encode() if is_inline else _blob(variant, blobs).read_bytes()
            weights = layers_of(contents := json.loads(text), blobs).get("model")
            if weights and all(part.exists() for part in weights):
                return contents, text
    return None


def layers_of(manifest: Any, blobs: Path) -> dict[str, list[Path]]:
    layers = defaultdict(list)
    for layer in manifest["layers"] or ():
        kind = layer["mediaType"].removeprefix(_LAYER_TYPE)
        layers["template" if kind == "prompt" else kind].append(_blob(layer, blobs))  # Its old name
    return dict(layers)


def _blob(layer: Any, blobs: Path) -> Path:
    return blobs / blob_name(layer["digest"])


def _renderer(manifest: Any, blobs: Path) -> str:
    with suppress(FileNotFoundError, KeyError, TypeError):
        return str(json.loads(_blob(manifest["config"], blobs).read_bytes())["renderer"] or "")
    return ""
