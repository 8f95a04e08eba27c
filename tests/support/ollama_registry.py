"""A stand-in for Ollama's registry, on a loopback port. Its blobs come from a second port, to
which it redirects, as the real one does to its CDN."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

import pytest

from support.hub_server import StandInHub, _Handler, running
from support.ollama_store import manifest_of

_ROUTE = re.compile(r"/v2/(?P<model>[^/]+/[^/]+)/(?P<kind>manifests|blobs)/(?P<reference>[^/?]+)")


class StandInRegistry(StandInHub):
    """Its faults are of the kinds "manifest" and "file", which is a blob of weights."""

    def __init__(self, folder):
        super().__init__()
        self.RequestHandlerClass = _RegistryHandler
        self.folder, self.manifests = folder, {}

    def add(self, name, **layers):
        """`name` is NAMESPACE/MODEL:TAG. Gives the manifest."""
        self.manifests[name] = manifest_of(self.folder, **layers)
        return self.manifests[name]

    def add_list(self, name, **variants):
        """Each keyword is a runner, and its value that variant's layers."""
        listed = []
        for runner, layers in variants.items():
            manifest = manifest_of(self.folder, **layers)
            digest = f"sha256:{hashlib.sha256(json.dumps(manifest).encode()).hexdigest()}"
            self.manifests[f"{name.partition(':')[0]}:{digest}"] = manifest
            listed.append({"runner": runner, "digest": digest})
        self.manifests[name] = {"manifests": listed}


@contextmanager
def stand_in_registry(folder):
    """Points this process and its children at an empty registry, which keeps blobs in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with (
        StandInRegistry(folder) as registry,
        ThreadingHTTPServer(("127.0.0.1", 0), lambda *a: _RegistryHandler(*a[:2], registry)) as cdn,
        pytest.MonkeyPatch.context() as patch,
    ):
        cdn.handle_error = registry.handle_error
        registry.cdn_url = f"http://127.0.0.1:{cdn.server_port}"
        patch.setenv("SUREFOOT_OLLAMA_REGISTRY", registry.url)
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        with running(registry), running(cdn):
            yield registry


class _RegistryHandler(_Handler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        server.tokens_seen += filter(None, [self.headers.get("Authorization")])
        if not server.reachable:
            return None
        if not (route := _ROUTE.match(self.path)):
            return self._send(404, b"", {})
        if route["kind"] == "manifests":
            if not (manifest := server.manifests.get(f"{route['model']}:{route['reference']}")):
                return self._send(404, b'{"errors":[{"code":"MANIFEST_UNKNOWN"}]}', {})
            return self._send(200, json.dumps(manifest).encode(), {}, server.take_fault("manifest"))
        if not (blob := server.folder / "blobs" / route["reference"].replace(":", "-")).exists():
            return self._send(404, b"", {})
        if not self.path.endswith("?signed"):
            return self._send(307, b"", {"Location": f"{server.cdn_url}{self.path}?signed"})
        content, status, headers = blob.read_bytes(), 200, {}
        fault = server.take_fault("file") if content.startswith(b"GGUF") else None
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            headers["Content-Range"] = f"bytes {span[1]}-{span[2]}/{len(content)}"
            status, content = 206, content[int(span[1]) : int(span[2]) + 1]
        return self._send(status, content, headers, fault)
