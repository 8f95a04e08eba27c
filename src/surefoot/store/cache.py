"""Where things are kept between runs."""

import os
import sys
from pathlib import Path

# Raise this when the layout changes, or when the same checkpoint would convert differently.
_VERSION = "v1"


def cache_root() -> Path:
    chosen = os.environ.get("SUREFOOT_CACHE")
    root = Path(os.path.expanduser(chosen)) if chosen else _user_cache() / "surefoot"
    return root.absolute() / _VERSION


def converted_path(source: str, version: str, weight_format: str) -> Path:
    """`source` names a folder or repository, and `version` its contents."""
    return cache_root() / "converted" / f"{_flat(source)}-{version}-{weight_format}.gguf"


def converted_projector_path(model: Path) -> Path:
    """`model` is a `converted_path`. Those of its formats that need the same tower share one."""
    start, _, weight_format = model.stem.rpartition("-")
    return model.with_name(f"{start}-mmproj_{tower_format(weight_format)}.gguf")


def tower_format(weight_format: str) -> str:
    """A tower is small, and loses more to quantization than a language model does."""
    return weight_format if weight_format in ("f32", "bf16") else "f16"


def commit_version(commit: str, has_adapter: bool) -> str:
    """Version 0.1 left adapters out, so what it converted from such a commit has another name."""
    return commit[:12] + ("+adapter" if has_adapter else "")


def listings_folder(repo_id: str) -> Path:
    return cache_root() / "listings" / _flat(repo_id)


def _flat(name: str) -> str:
    return name.replace("/", "--")


def _user_cache() -> Path:
    if chosen := os.environ.get("XDG_CACHE_HOME"):
        return Path(chosen)
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local"))
    return Path(os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache"))
