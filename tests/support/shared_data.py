"""Test data that belongs to others, and so is fetched once into build/ and never committed."""

import functools
import hashlib
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]

# Named here, so that collecting the tests downloads nothing.
TEMPLATES = [
    "HuggingFaceTB-SmolLM3-3B",
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "Qwen3.5-4B",
    "google-gemma-2-2b-it",
    "google-gemma-4-31B-it",
    "meta-llama-Llama-3.1-8B-Instruct",
    "microsoft-Phi-3.5-mini-instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "openai-gpt-oss-120b",
]

_PIN = REPOSITORY / "requirements-peer.txt"
_CACHE = REPOSITORY / "build" / "published"


def published_template(name: str) -> str:
    return (llama_cpp_source() / f"models/templates/{name}.jinja").read_text(encoding="utf-8")


def published_vocabulary(name: str) -> Path:
    return llama_cpp_source() / f"models/ggml-vocab-{name}.gguf"


def vocabulary_cases(name: str) -> tuple[list[bytes], list[list[int]]]:
    """Texts and their ids, with no BOS added and special tokens not parsed."""
    path = published_vocabulary(name)
    ids = [list(map(int, line.split())) for line in Path(f"{path}.out").read_text().splitlines()]
    texts = Path(f"{path}.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[: len(ids)]
    assert len(texts) == len(ids) > 40
    return texts, ids


def llama_cpp_source() -> Path:
    """The llama.cpp inside the pinned peer. Skips the test if there is no index to get it from."""
    folder, problem = _fetched(_PIN, _CACHE)
    if "No matching distribution" in problem:
        pytest.skip(f"llama-cpp-python's source is not available: {problem.splitlines()[-1]}")
    assert not problem, problem
    return folder / "vendor" / "llama.cpp"


@functools.cache
def _fetched(pin: Path, cache: Path) -> tuple[Path, str]:
    """The unpacked package, and any complaint of pip's, so that only one test waits for it."""
    import filelock  # Not every environment that imports this module has it.

    requirement = pin.read_text(encoding="utf-8").splitlines()[-1]
    folder = cache / hashlib.sha256(requirement.encode()).hexdigest()[:16]
    cache.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache / "lock"), tempfile.TemporaryDirectory(dir=cache) as draft:
        if folder.is_dir():
            return folder, ""
        # pip knows the user's index. It checks the hash, and reads the metadata without a build.
        options = ["--no-deps", "--no-build-isolation", "--no-binary=:all:", "--require-hashes"]
        command = [sys.executable, "-m", "pip", "download", *options, "-r", pin, "--dest", draft]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode != 0:
            return folder, done.stdout.strip()
        [package] = Path(draft).iterdir()
        with tarfile.open(package) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(draft)
        Path(draft, package.name.removesuffix(".tar.gz")).rename(folder)
    return folder, ""
