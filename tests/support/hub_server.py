"""A stand-in for the Hugging Face hub on 127.0.0.1, for the real huggingface_hub client."""

import hashlib
import json
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

_LISTING = re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)/revision/(?P<revision>.+)")
_FILE = re.compile(r"/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)")


@dataclass
class _Repository:
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)
    branches: dict[str, str] = field(default_factory=dict)
    gated: bool = False


class StandInHub(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories: dict[str, _Repository] = {}
        self.requests: list[str] = []
        self.downloads: list[str] = []  # The names of the files sent.
        self.reachable = True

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
        thread = threading.Thread(target=hub.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield hub
        finally:
            hub.shutdown()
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
        route = _LISTING.fullmatch(path) or _FILE.fullmatch(path)
        if route is None:
            return self._refuse(404, "NotFound")
        repository = self.server.repositories.get(route["repo"])
        if repository is None:
            return self._refuse(401, "RepoNotFound")
        commit = repository.branches.get(route["revision"], route["revision"])
        if commit not in repository.commits:
            return self._refuse(404, "RevisionNotFound")
        files = repository.commits[commit]
        if route.re is _LISTING:
            siblings = [{"rfilename": name} for name in files]
            listing = {"id": route["repo"], "sha": commit, "siblings": siblings}
            return self._send(200, json.dumps(listing).encode(), {})
        if repository.gated:
            return self._refuse(401, "GatedRepo")
        if route["name"] not in files:
            return self._refuse(404, "EntryNotFound")
        content = files[route["name"]]
        if self.command == "GET":
            self.server.downloads.append(route["name"])
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        return self._send(200, content, {"X-Repo-Commit": commit, "ETag": etag})

    def _refuse(self, status: int, code: str) -> None:
        self._send(status, b"", {"X-Error-Code": code})

    def _send(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Tests check that stderr stays empty."""
