"""Downloads from Ollama's registry, which speaks the protocol of container registries."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from surefoot.errors import DownloadError, ModelNotFoundError, SurefootError
from surefoot.store import transfer
from surefoot.store.cache import cache_root
from surefoot.store.catalog import ollama_manifests as manifests
from surefoot.store.catalog.blobs import blob_name, blob_path
from surefoot.store.catalog.removing import put
from surefoot.store.entry import Entry
from surefoot.store.hub import start_client
from surefoot.store.hub_errors import PASSING_STATUSES, Retries, TransferError, registry_fault
from surefoot.store.names import RegistryName
from surefoot.store.records import UNFINISHED, disk_errors, locked
from surefoot.util.version import VERSION

_VARIABLE = "SUREFOOT_OLLAMA_REGISTRY"
_USUAL_ADDRESS = "https://registry.ollama.ai"
_ACCEPTED = (
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.ollama.manifest.list.v2+json"
)
_LARGEST_MANIFEST = 4 << 20
_LARGEST_TEXT = 16 << 20  # Of a layer that is read into memory.
_FILE_KINDS = ("model", "adapter", "projector", "draft")
_LOCK_POLL_SECONDS = 0.2

# Is told a layer's label and digest, how many of its bytes have come, and its size.
Report = Callable[[str, str, int, int], None]


def download(
    name: RegistryName, report: Report, pause: Callable[[float], None], progress: bool
) -> Entry:
    address = os.environ.get(_VARIABLE, "").strip().rstrip("/") or _USUAL_ADDRESS
    if address == "off":
        raise ModelNotFoundError(f"Ollama's registry is not asked, since {_VARIABLE} is off")
    start_client()
    pull = _Pull(name, address, report, pause, progress)
    try:
        return pull.run()
    except SurefootError:
        raise
    except manifests.MANIFEST_FAULTS as error:
        raise DownloadError(
            f"The registry's manifest of {name} cannot be read ({type(error).__name__}); check "
            f"{_VARIABLE}, or sign in to this network"
        ) from error


class _Pull:
    def __init__(
        self,
        name: RegistryName,
        address: str,
        report: Report,
        pause: Callable[[float], None],
        progress: bool,
    ) -> None:
        self._name, self._report, self._pause, self._progress = name, report, pause, progress
        self._url = f"{address}/v2/{name.namespace}/{name.model}"
        self._folder = cache_root() / "blobs"

    def run(self) -> Entry:
        name = str(self._name)
        contents, text = self._manifest()
        layers = [*contents["layers"], *filter(None, [contents.get("config")])]
        kinds = manifests.layers_of(contents, self._folder)
        files = {path for kind in _FILE_KINDS for path in kinds.get(kind, ())}
        paths = [blob_path(layer["digest"]) for layer in layers]
        for layer, path in zip(layers, paths, strict=True):
            if path not in files and layer["size"] > _LARGEST_TEXT:
                raise DownloadError(f"{name} has a layer of text over {_LARGEST_TEXT >> 20} MiB")
        # The small ones are read into the entry, and freed. A second pull must not lose them.
        with disk_errors(), self._holding(hashlib.sha256(name.lower().encode()).hexdigest()):
            with locked():
                earlier = UNFINISHED.get(name)
                claimed = (*(earlier.files if earlier else ()), *paths, *map(_partial, paths))
                UNFINISHED.save(Entry(name, paths[0], "registry", sources=tuple({*claimed})))
            for layer, path in zip(layers, paths, strict=True):
                self._bring(path, int(layer["size"]))
            manifest = manifests.manifest_of(contents, text, self._folder)
            return put(manifests.entry_of(name, "registry", manifest))

    def _manifest(self) -> tuple[Any, bytes]:
        contents = json.loads(text := self._read(f"manifests/{self._name.tag}"))
        for variant in manifests.gguf_variants(contents.get("manifests") or ()):
            if variant.get("layers"):
                contents, text = variant, json.dumps(variant).encode()
            else:
                contents = json.loads(text := self._variant(blob_name(variant["digest"])))
            if "model" in manifests.layers_of(contents, self._folder):
                break
        if not contents.get("layers") or "model" not in manifests.layers_of(contents, self._folder):
            raise manifests.no_weights_error(str(self._name))
        return contents, text

    def _variant(self, blob: str) -> bytes:
        digest = blob.replace("-", ":")
        try:
            text = self._read(f"manifests/{digest}")
        except ModelNotFoundError:
            text = self._read(f"blobs/{digest}")
        if not digest.endswith(hashlib.sha256(text).hexdigest()):
            raise DownloadError(f"A manifest of {self._name} has other content than its hash says")
        return text

    def _read(self, route: str) -> bytes:
        def request() -> bytes:
            text = b""
            with self._open(f"{self._url}/{route}", None, accept=_ACCEPTED) as response:
                for data in response.iter_bytes():
                    if len(text := text + data) > _LARGEST_MANIFEST:
                        raise DownloadError(f"The manifest of {self._name} is over 4 MiB")
            return text

        return self._retries(connected=False).run(request)

    def _bring(self, path: Path, size: int) -> None:
        digest, hexadecimal = path.name.replace("-", ":"), path.name.partition("-")[2]
        label = hexadecimal[:12]
        remote = transfer.RemoteFile(
            label, f"{self._url}/blobs/{digest}", hexadecimal, size, self._open
        )
        with self._holding(path.name):
            if not path.is_file():
                is_shown = self._progress and size > 1 << 16
                with transfer.bar(f"{self._name} {label}", size, _partial(path), is_shown) as draw:

                    def report(done: int) -> None:
                        draw(done)
                        self._report(label, digest, done, size)

                    transfer.download(remote, _partial(path), self._retries(), report)
                os.replace(_partial(path), path)
        self._report(label, digest, size, size)

    @contextmanager
    def _holding(self, key: str) -> Iterator[None]:
        """Waits for another process that downloads the same, but can be cancelled."""
        (folder := cache_root() / "locks").mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / f"{key}.lock")
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0)
            except Timeout:
                self._pause(_LOCK_POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _open(self, url: str, span: range | None, accept: str = "*/*") -> Iterator[Any]:
        """The hub's token is never sent."""
        headers = {"User-Agent": f"surefoot/{VERSION}", "Accept": accept}
        with transfer.requested(url, span, headers) as response:
            if (status := response.status_code) in PASSING_STATUSES:
                raise TransferError(f"the registry answers {status}")
            if status in (HTTPStatus.NOT_FOUND, HTTPStatus.UNAUTHORIZED) and accept == _ACCEPTED:
                raise ModelNotFoundError(f"Ollama's registry has no public model {self._name}")
            if status == HTTPStatus.PRECONDITION_FAILED:
                raise DownloadError(
                    f"The registry gives {self._name} only to a newer Ollama: pull it with that, "
                    "and Surefoot finds it in its store"
                )
            if status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                raise DownloadError(f"The registry refuses {self._name}, with the status {status}")
            yield response

    def _retries(self, *, connected: bool = True) -> Retries:
        explain = partial(registry_fault, variable=_VARIABLE)
        return Retries(str(self._name), self._pause, connected=connected, explain=explain)


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.incomplete")
