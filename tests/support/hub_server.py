"""A stand-in for the Hugging Face hub on 127.0.0.1, for the real huggingface_hub client."""

import hashlib
import json
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

# `hf_api` keeps the endpoint that it is imported with, which must be the real one.
from huggingface_hub import constants, hf_api  # noqa: F401

from surefoot.store import hub_errors
from surefoot.store.file_kinds import LARGEST_HEADER

_LISTING = re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)/revision/(?P<revision>.+)")
_FILE = re.compile(r"/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)")
_RANGE = re.compile(r"bytes=(\d+)-(\d*)")
_IN_LFS = (".gguf", ".safetensors", ".bin")

TOKEN = "hf_good"


@dataclass
class _Repository:
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)
    branches: dict[str, str] = field(default_factory=dict)
    gated: bool = False


@dataclass
class Fault:
    """Spoils the next answers of a kind: "listing", "head", "file" or "header"."""

    kind: str
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None  # Is sent in place of the right one.
    cut_after: int | None = None  # Bytes of the body, after which the connection closes.
    stalls: bool = False  # There, until the client leaves.
    times: int = 1


class StandInHub(ThreadingHTTPServer):
    """As on the hub, weights come from a CDN and are known by their SHA-256, and other files by
    Git's hash."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories: dict[str, _Repository] = {}
        self.requests: list[str] = []
        self.downloads: list[str] = []  # The names of the files sent.
        self.headers_read: list[str] = []  # The names of those whose start alone was asked for.
        self.sent = 0  # Bytes of the downloads.
        self.reachable = True
        self.honours_ranges = True
        self.offers_xet = False  # Only in headers: a client that takes the offer fails.
        self.faults: list[Fault] = []
        self.cdn_url = self.url
        self.tokens_seen: list[str] = []

    def take_fault(self, kind: str) -> Fault:
        fault = next((f for f in self.faults if f.kind == kind and f.times), Fault(kind))
        fault.times -= 1
        return fault

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # Clients may leave early.
            super().handle_error(request, client_address)

    def publish(
        self,
        repo_id: str,
        files: Mapping[str, bytes] | Path,
        *,
        branch: str = "main",
        gated: bool = False,
    ) -> str:
        """Commit these files, or a folder's, and return the commit."""
        if isinstance(files, Path):
            files = folder_contents(files)
        repository = self.repositories.setdefault(repo_id, _Repository())
        commit = hashlib.sha1(f"{repo_id} {len(repository.commits)}".encode()).hexdigest()
        repository.commits[commit] = dict(files)
        repository.branches[branch] = commit
        repository.gated = gated
        return commit


def folder_contents(folder: Path) -> dict[str, bytes]:
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@contextmanager
def stand_in_hub(folder: Path) -> Iterator[StandInHub]:
    """Point this process and its children at an empty hub, with empty caches inside `folder`."""
    with StandInHub() as hub, pytest.MonkeyPatch.context() as patch:
        downloads = str(folder / "hub-cache")
        patch.setenv("SUREFOOT_CACHE", str(folder / "surefoot-cache"))
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("HF_ENDPOINT", hub.url)
        patch.setenv("HF_HUB_CACHE", downloads)
        patch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        patch.delenv("HF_HUB_OFFLINE", raising=False)
        # The client read those variables when it was imported.
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "HF_HUB_CACHE", downloads)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(hub_errors, "_PAUSES", tuple(pause / 1000 for pause in hub_errors._PAUSES))
        with running(hub):
            yield hub


@contextmanager
def running(server: StandInHub) -> Iterator[StandInHub]:
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        thread.join()


class _Handler(BaseHTTPRequestHandler):
    server: StandInHub

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_GET(self) -> None:
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        if not self.server.reachable:
            return None  # The connection closes unanswered.
        if token := self.headers.get("Authorization"):
            self.server.tokens_seen.append(token)
            if token != f"Bearer {TOKEN}":
                message = {"X-Error-Message": "Invalid credentials in Authorization header"}
                return self._send(401, b"", message)
        route = _LISTING.fullmatch(path) or _FILE.fullmatch(path)
        if route is None:
            return self._refuse(404, "NotFound")
        repository = self.server.repositories.get(route["repo"])
        if repository is None:
            return self._refuse(404 if token else 401, "RepoNotFound")
        commit = repository.branches.get(route["revision"], route["revision"])
        if commit not in repository.commits:
            return self._refuse(404, "RevisionNotFound")
        files = repository.commits[commit]
        if route.re is _LISTING:
            return self._list(route["repo"], commit, files)
        if repository.gated:
            return self._refuse(403 if token else 401, "GatedRepo")
        if route["name"] not in files:
            return self._refuse(404, "EntryNotFound")
        return self._file(route["name"], commit, files[route["name"]])

    def _list(self, repo_id: str, commit: str, files: dict[str, bytes]) -> None:
        siblings = [{"rfilename": name} for name in files]
        if "blobs=true" in self.path.lower():
            siblings = [each | {"size": len(files[each["rfilename"]])} for each in siblings]
        listing = json.dumps({"id": repo_id, "sha": commit, "siblings": siblings})
        self._send(200, listing.encode(), {}, self.server.take_fault("listing"))

    def _file(self, name: str, commit: str, content: bytes) -> None:
        headers = {"X-Repo-Commit": commit}
        is_head = self.command == "HEAD"
        if name.endswith(_IN_LFS) and not self.path.endswith("?signed"):
            digest = hashlib.sha256(content).hexdigest()
            headers |= {
                "Location": f"{self.server.cdn_url}{self.path}?signed",
                "X-Linked-ETag": f'"{digest}"',
                "X-Linked-Size": str(len(content)),
            }
            if self.server.offers_xet:
                route = f"{self.server.url}/xet-read-token"
                headers |= {"X-Xet-Hash": digest[::-1], "X-Xet-Refresh-Route": route}
            return self._send(
                302, b"", headers, self.server.take_fault("head") if is_head else None
            )
        git_hash = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
        headers["ETag"] = f'"{git_hash}"'
        if is_head:
            return self._send(200, content, headers, self.server.take_fault("head"))
        status, span = 200, _RANGE.fullmatch(self.headers.get("Range", ""))
        if span and span[1] == "0" and int(span[2] or 0) == LARGEST_HEADER - 1:
            self.server.headers_read.append(name)
            fault = self.server.take_fault("header")
        else:
            self.server.downloads.append(name)
            fault = self.server.take_fault("file")
        if span and self.server.honours_ranges:
            start, stop = int(span[1]), min(int(span[2] or len(content)) + 1, len(content))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
            status, content = 206, content[start:stop]
        return self._send(status, content, headers, fault)

    def _refuse(self, status: int, code: str) -> None:
        self._send(status, b"", {"X-Error-Code": code})

    def _send(
        self, status: int, body: bytes, headers: dict[str, str], fault: Fault | None = None
    ) -> None:
        fault = fault or Fault("")
        if fault.status is not None:
            status, body, headers = fault.status, b"", {}
        body = body if fault.body is None else fault.body
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))} | fault.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            if fault.kind == "file":
                self.server.sent += len(body[: fault.cut_after])
            self.wfile.write(body[: fault.cut_after])
        if fault.stalls:
            self.rfile.read()

    def log_message(self, format: str, *args: object) -> None:
        """Tests check that stderr stays empty."""
