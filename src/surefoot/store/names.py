"""What a model's name stands for. Nothing here looks at the disk or the network."""

import difflib
import glob
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

from surefoot.errors import InvalidArgumentError

_HUB_HOST = r"(?:https?://)?(?:www\.)?(?:hf|huggingface)\.co/"
_HUB = re.compile(
    rf"(?P<host>{_HUB_HOST})?(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<tag>[\w.-]+))?"
    r"(?(host)(?:/(?P<view>blob|resolve|tree)/(?P<revision>refs/pr/\d+|[^/?#]+)"
    r"(?:/(?P<path>[^?#]*))?|/)?(?P<query>[?#].*)?)",
    re.ASCII | re.IGNORECASE,
)
_SHOWN_FILE = re.compile(r"[?&]show_file_info=([^&#]+)")
_OLLAMA_HOST = r"(?:https?://)?(?:registry\.ollama\.ai|(?:www\.)?ollama\.com)/"
_PART = r"\w[\w.-]{0,79}"
_OLLAMA = re.compile(
    rf"(?P<host>{_OLLAMA_HOST})?(?:(?P<namespace>\w[\w-]{{0,79}})/)?(?P<model>{_PART})"
    rf"(?::(?P<tag>{_PART}))?",
    re.ASCII | re.IGNORECASE,
)
_NEW_NAME = re.compile(rf"({_PART}(:\d{{1,5}})?/)?({_PART}/)?{_PART}(:{_PART})?", re.ASCII)
_DEFAULTS = re.compile(rf"^(?:{_OLLAMA_HOST})?(?:library/)?(?:{_HUB_HOST})?")
_MODEL_SUFFIXES = (".gguf", ".ggml", ".safetensors", ".bin", ".pt", ".pth", ".onnx")
_LONGEST_NAME = 400


class HubName(NamedTuple):
    repo_id: str
    tag: str | None
    revision: str | None
    pattern: str | None  # Of the file or folder that an address shows.
    has_host: bool


class RegistryName(NamedTuple):
    namespace: str
    model: str
    tag: str
    has_host: bool

    def __str__(self) -> str:
        return f"{self.namespace}/{self.model}:{self.tag}".removeprefix("library/")


def normal_name(name: str) -> str:
    """Ollama's names ignore case, and have defaults for the registry, namespace and tag."""
    return _DEFAULTS.sub("", name.lower()).removesuffix(":latest")


def hub_name(name: str) -> HubName | None:
    """For `owner/name[:tag]`, with or without the hub's host, and for its pages' addresses."""
    match = _HUB.fullmatch(name)
    if not match or re.match(_OLLAMA_HOST, name, re.IGNORECASE):
        return None
    if not match["host"] and (re.match(_HUB_HOST, name) or _is_file_name(match["repo"])):
        return None
    path = unquote(match["path"] or "").strip("/")
    pattern = f"{glob.escape(path)}/*" if path and match["view"] == "tree" else path
    if shown := _SHOWN_FILE.search(match["query"] or ""):
        pattern = unquote(shown[1])
    revision = unquote(match["revision"] or "main")
    return HubName(
        match["repo"],
        None if (match["tag"] or "").lower() == "latest" else match["tag"],
        None if revision == "main" else revision,
        pattern or None,
        bool(match["host"]),
    )


def registry_name(name: str) -> RegistryName | None:
    """For `[namespace/]model[:tag]`, with or without the host of Ollama's registry."""
    if not (match := _OLLAMA.fullmatch(name)):
        return None
    # The dots of `llama3.2` come before digits, unlike that of a mistyped `model.ggfu`.
    if not match["host"] and not match["tag"] and re.search(r"\.[^\d.]\w*$|\.$", name):
        return None
    namespace, tag = match["namespace"] or "library", match["tag"] or "latest"
    return RegistryName(namespace, match["model"].lower(), tag, bool(match["host"]))


def is_blob_name(name: str) -> bool:
    """As files are named in Ollama's store, and among our own blobs."""
    return re.fullmatch(r"sha256-[0-9a-f]{64}", name) is not None


def check_new_name(name: str) -> None:
    if not _NEW_NAME.fullmatch(name) or _is_file_name(name):
        raise InvalidArgumentError(
            f"{name[:_LONGEST_NAME]!r} cannot name a model: use [OWNER/]NAME[:TAG], each of up to "
            "80 letters, digits, dots, dashes and underscores, and no file's extension"
        )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    key = normal_name(name[:_LONGEST_NAME])
    by_key = {normal_name(each): each for each in known}
    family = key.partition(":")[0]
    near = [each for each in by_key if family in (stem := each.partition(":")[0], _last(stem))]
    near = near or difflib.get_close_matches(key, by_key, n=1, cutoff=0.7)
    near = near or [each for each in by_key if len(key) > 2 and key in each]
    return f". Did you mean {' or '.join(by_key[each] for each in near[:3])}?" if near else ""


def _last(name: str) -> str:
    return name.rpartition("/")[2]


def _is_file_name(name: str) -> bool:
    return name.lower().endswith(_MODEL_SUFFIXES)
