"""Picking one GGUF file from the files of a repository or folder."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from surefoot.errors import ModelNotFoundError, UnsupportedModelError

# The formats that the engine runs. Q4_K_M is what other tools pick, and Q8_0 is nearly lossless.
_PREFERENCE = (
    *("Q4_K_M", "Q8_0", "Q5_K_M", "Q6_K", "Q5_K_S", "Q4_K_S", "Q4_K_L", "Q5_K_L", "Q4_K", "Q5_K"),
    *("Q5_0", "Q4_0", "F16", "FP16", "BF16", "F32", "FP32"),
)
_SPLIT_PART = re.compile(r"-\d{5}-of-\d{5}\.gguf$", re.IGNORECASE)
_MOST_LISTED = 40


def gguf_models(files: Iterable[str]) -> list[str]:
    """Vision projectors are GGUF files too, but no models."""
    return sorted(f for f in files if f.lower().endswith(".gguf") and not _is_projector(f))


def matching_files(files: Collection[str], pattern: str, origin: str) -> list[str]:
    """As in llama-cpp-python, `*` also crosses folders."""
    matches = [pattern] if pattern in files else [f for f in files if fnmatchcase(f, pattern)]
    if not matches:
        raise ModelNotFoundError(
            f"No file found in {origin} that matches {pattern}; "
            f"choose from: {_listed(gguf_models(files) or files)}"
        )
    return matches


def choose_gguf(
    files: Collection[str], origin: str, pattern: str | None = None, tag: str | None = None
) -> str:
    models = gguf_models(files)
    if pattern is not None:
        matches = matching_files(files, pattern, origin)
        return _only(gguf_models(matches) or matches, origin, pattern)
    if not models:
        raise no_model_error(files, origin)
    if tag is not None:
        if matches := _tagged(models, tag):
            return _only(matches, origin, tag)
        raise ModelNotFoundError(
            f"No file found in {origin} that is tagged {tag}; choose from: {_listed(models)}"
        )
    if len(models) == 1:
        return _only(models, origin, "*.gguf")
    for candidates in (_whole(models), models):
        for preferred in _PREFERENCE:
            if matches := _tagged(candidates, preferred):
                return _only(matches, origin, preferred)
    raise ModelNotFoundError(
        f"No file in {origin} is named for a supported format; name one of: {_listed(models)}"
    )


def no_model_error(
    files: Collection[str], origin: str, *, converting: bool = False
) -> ModelNotFoundError:
    checkpoint = "config.json with safetensors weights"
    needed = f"to convert ({checkpoint})" if converting else f"(a GGUF file, or {checkpoint})"
    return ModelNotFoundError(f"{origin} holds no model {needed}; it has: {_listed(files)}")


def _only(matches: list[str], origin: str, wanted: str) -> str:
    whole = _whole(matches)
    if not whole:
        raise UnsupportedModelError(
            f"{min(matches)} in {origin} is part of a split model, which is not supported; choose "
            "a single file, or join the parts with `llama-gguf-split --merge`"
        )
    if len(whole) > 1:
        raise ModelNotFoundError(
            f"Multiple files found in {origin} matching {wanted}; name one of: {_listed(whole)}"
        )
    return whole[0]


def _tagged(models: list[str], tag: str) -> list[str]:
    # F16 must not match BF16, nor Q4_K match Q4_K_M.
    word = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])", re.IGNORECASE)
    return [name for name in models if word.search(name)]


def _whole(files: list[str]) -> list[str]:
    return [name for name in files if not _SPLIT_PART.search(name)]


def _is_projector(name: str) -> bool:
    return "mmproj" in name.lower()


def _listed(files: Collection[str]) -> str:
    more = f" and {len(files) - _MOST_LISTED} more" if len(files) > _MOST_LISTED else ""
    return (", ".join(sorted(files)[:_MOST_LISTED]) or "no files") + more
