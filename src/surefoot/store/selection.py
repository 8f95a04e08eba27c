"""Picking one GGUF model from the files of a repository or folder.

A split model goes by the name of its first part.
"""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from surefoot.errors import ModelNotFoundError
from surefoot.store.parts import first_part, is_part

# Q4_K_M is what other tools pick, and Q8_0 is nearly lossless.
_PREFERENCE = (
    *("Q4_K_M", "Q8_0", "Q5_K_M", "Q6_K", "Q5_K_S", "Q4_K_S", "Q4_K_L", "Q5_K_L", "Q4_K", "Q5_K"),
    *("Q5_0", "Q4_0", "F16", "FP16", "BF16", "F32", "FP32"),
)
_LAST_RESORTS = (
    *("MXFP4", "MXFP4_MOE", "NVFP4", "Q4_K_XL", "IQ4_XS", "IQ4_NL", "Q5_1", "Q4_1"),
    *("Q3_K_XL", "Q3_K_L", "Q3_K_M", "Q3_K", "IQ3_M", "IQ3_S", "Q3_K_S", "IQ3_XS", "IQ3_XXS"),
    *("Q2_K_XL", "Q2_K", "IQ2_M", "Q2_K_S", "IQ2_S", "IQ2_XS", "IQ2_XXS", "TQ2_0", "TQ1_0"),
    *("IQ1_M", "IQ1_S"),
)
_MOST_LISTED = 40


def gguf_models(files: Iterable[str]) -> list[str]:
    """Vision projectors are GGUF files too, but no models."""
    return _models(f for f in files if f.lower().endswith(".gguf") and not _is_projector(f))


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
        return _only(gguf_models(matches) or _models(matches), origin, pattern)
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
    searches = [(_whole(models), _PREFERENCE), (models, _PREFERENCE + _LAST_RESORTS)]
    for candidates, formats in searches:
        for preferred in formats:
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
    """Some repositories hold a model both whole and split."""
    models = _whole(matches) or matches
    if len(models) > 1:
        raise ModelNotFoundError(
            f"Multiple files found in {origin} matching {wanted}; name one of: {_listed(models)}"
        )
    return models[0]


def _tagged(models: list[str], tag: str) -> list[str]:
    # F16 must not match BF16, nor Q4_K match Q4_K_M.
    word = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])", re.IGNORECASE)
    return [name for name in models if word.search(name)]


def _models(files: Iterable[str]) -> list[str]:
    return sorted(set(map(first_part, files)))


def _whole(files: list[str]) -> list[str]:
    return [name for name in files if not is_part(name)]


def _is_projector(name: str) -> bool:
    return "mmproj" in name.lower()


def _listed(files: Collection[str]) -> str:
    more = f" and {len(files) - _MOST_LISTED} more" if len(files) > _MOST_LISTED else ""
    return (", ".join(sorted(files)[:_MOST_LISTED]) or "no files") + more
