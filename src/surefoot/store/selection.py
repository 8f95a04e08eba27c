"""Picking one GGUF model from the files of a repository or folder.

A split model goes by the name of its first part.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache

from surefoot.convert.checkpoint import (
    ADAPTER_CONFIG,
    CONFIG,
    WHOLE_WEIGHTS,
    holds_checkpoint,
    is_in_checkpoint,
)
from surefoot.convert.formats import DEFAULT_FORMAT
from surefoot.errors import InvalidArgumentError, ModelNotFoundError
from surefoot.store.companions import Companions, bare_name, telling_words
from surefoot.store.file_kinds import Kind
from surefoot.store.parts import first_part, is_part, stem_of

# Q4_K_M is what other tools pick, and Q8_0 is nearly lossless.
_PREFERENCE = (
    *("Q4_K_M", "Q8_0", "Q5_K_M", "Q6_K", "Q5_K_S", "Q4_K_S", "Q4_K_L", "Q5_K_L", "Q4_K", "Q5_K"),
    *("Q5_0", "Q4_0", "F16", "FP16", "BF16", "F32", "FP32"),
)
_LAST_RESORTS = (
    *("F8_E4M3", "MXFP4", "MXFP4_MOE", "NVFP4", "Q4_K_XL", "IQ4_XS", "IQ4_NL", "Q5_1", "Q4_1"),
    *("Q3_K_XL", "Q3_K_L", "Q3_K_M", "Q3_K", "IQ3_M", "IQ3_S", "Q3_K_S", "IQ3_XS", "IQ3_XXS"),
    *("Q2_K_XL", "Q2_K", "IQ2_M", "Q2_K_S", "IQ2_S", "IQ2_XS", "IQ2_XXS", "TQ2_0", "TQ1_0"),
    *("IQ1_M", "IQ1_S", "PQ2_0", "Q2_0", "PTQ1_0", "Q1_0"),
)
_MOST_LISTED = 40


def gguf_files(files: Iterable[str]) -> list[str]:
    return _models(name for name in files if name.lower().endswith(".gguf"))


def matching_files(files: Collection[str], pattern: str, origin: str) -> list[str]:
    """As in llama-cpp-python, `*` also crosses folders."""
    matches = [pattern] if pattern in files else [f for f in files if fnmatchcase(f, pattern)]
    if not matches:
        raise ModelNotFoundError(
            f"No file found in {origin} that matches {pattern}; "
            f"choose from: {listed(gguf_files(files) or files)}"
        )
    return matches


def choose_gguf(
    files: Collection[str],
    origin: str,
    pattern: str | None = None,
    tag: str | None = None,
    *,
    weight_format: str = DEFAULT_FORMAT,
    sizes: Mapping[str, int] | None = None,
    kind_of: Callable[[str], Kind | None] = lambda _: None,
) -> str:
    """`sizes` and `kind_of` tell a model from its companions where the names leave a doubt."""
    if weight_format != DEFAULT_FORMAT and gguf_files(files):
        # Nothing is converted here, so a format that was asked for must be the file's own.
        tag = weight_format if pattern is None and tag is None else tag
        choice = choose_gguf(files, origin, pattern, tag, sizes=sizes, kind_of=kind_of)
        if not tagged([choice], weight_format):
            raise InvalidArgumentError(
                f"{choice} of {origin} is used as it is, so it cannot be had as {weight_format}; "
                "give only the format, or only the file"
            )
        return choice
    if pattern is not None and pattern in files:
        return first_part(pattern)
    companions = Companions(files, sizes or {}, cache(kind_of))
    candidates = gguf_files(files)
    if pattern is not None:
        matches = matching_files(files, pattern, origin)
        models = [name for name in gguf_files(matches) if name not in companions]
        # A pattern may ask for a companion, or for a model without the usual extension.
        if not models and (telling_words(pattern) or not gguf_files(matches)):
            models = _models(matches)
        if not models:
            raise _only_companions(gguf_files(matches), candidates, origin, f"matches {pattern}")
        return _only(models, origin, pattern)
    if not candidates:
        raise no_model_error(files, origin)
    if tag is not None:
        matches = tagged(candidates, tag)
        if models := [name for name in matches if name not in companions]:
            return _only(models, origin, tag)
        raise _only_companions(matches, candidates, origin, f"is tagged {tag}")
    likely = [name for name in candidates if not companions.is_overshadowed(name)]
    if best := _preferred(likely, companions, origin):
        return best
    models = [name for name in likely if name not in companions]
    models = models or [name for name in candidates if name not in companions]
    if not models:
        raise no_model_error(files, origin)
    if len(models) > 1:
        raise ModelNotFoundError(
            f"No file in {origin} is named for a supported format; name one of: {listed(models)}"
        )
    return models[0]


def tag_for(name: str, files: Iterable[str]) -> str:
    """A tag that picks this GGUF file: its format if no other has that, or else its name."""
    models, stem = gguf_files(files), stem_of(name)
    tags = (*_PREFERENCE, *_LAST_RESORTS, stem.rpartition("/")[2])
    unique = (tag for tag in tags if tagged(models, tag) == [name])
    return re.sub(r"[^\w.-]", "-", next(unique, stem), flags=re.ASCII)


def _preferred(files: list[str], companions: Companions, origin: str) -> str | None:
    for names, formats in [(_whole(files), _PREFERENCE), (files, _PREFERENCE + _LAST_RESORTS)]:
        for preferred in formats:
            if models := [name for name in tagged(names, preferred) if name not in companions]:
                return _only(models, origin, preferred)
    return None


def _only_companions(
    matches: list[str], candidates: list[str], origin: str, wanted: str
) -> ModelNotFoundError:
    but = f", but for companions of the model ({listed(matches)})" if matches else ""
    others = listed(set(candidates) - set(matches))
    return ModelNotFoundError(
        f"No file found in {origin} that {wanted}{but}; choose from: {others}"
    )


def require_converted(files: Collection[str], pattern: str, origin: str) -> None:
    """Naming a safetensors file stands for its checkpoint, which must not be another one."""
    matches = matching_files(files, pattern, origin)
    if not any(is_in_checkpoint(name, files) for name in matches):
        raise ModelNotFoundError(
            f"{matches[0]} is not among the weights that transformers would load from {origin}; "
            f"put it in a folder of its own as {WHOLE_WEIGHTS}, with {CONFIG} and the tokenizer"
        )


def no_model_error(
    files: Collection[str], origin: str, *, converting: bool = False
) -> ModelNotFoundError:
    if ADAPTER_CONFIG in files and not holds_checkpoint(files):
        return ModelNotFoundError(
            f"{origin} holds a PEFT adapter but no model; give it as the adapter (lora_path) of "
            f"the base model that {ADAPTER_CONFIG} names, or convert it with --base. To merge it, "
            "put its files in one folder with that model's config.json and safetensors"
        )
    checkpoint = "config.json with safetensors weights"
    needed = f"to convert ({checkpoint})" if converting else f"(a GGUF file, or {checkpoint})"
    return ModelNotFoundError(f"{origin} holds no model {needed}; it has: {listed(files)}")


def _only(matches: list[str], origin: str, wanted: str) -> str:
    """Some repositories hold a model both whole and split, or also with its head built in."""
    plain = [name for name in matches if not telling_words(name)]
    if len(plain) == 1 and all(bare_name(name) == bare_name(plain[0]) for name in matches):
        return plain[0]
    models = _whole(matches) or matches
    if len(models) > 1:
        raise ModelNotFoundError(
            f"Multiple files found in {origin} matching {wanted}; name one of: {listed(models)}"
        )
    return models[0]


def tagged(models: list[str], tag: str) -> list[str]:
    # F16 must not match BF16, nor Q4_K match Q4_K_M.
    word = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9_])", re.IGNORECASE)
    return [name for name in models if word.search(name)]


def _models(files: Iterable[str]) -> list[str]:
    return sorted(set(map(first_part, files)))


def _whole(files: list[str]) -> list[str]:
    return [name for name in files if not is_part(name)]


def listed(files: Collection[str]) -> str:
    more = f" and {len(files) - _MOST_LISTED} more" if len(files) > _MOST_LISTED else ""
    return (", ".join(sorted(files)[:_MOST_LISTED]) or "no files") + more
