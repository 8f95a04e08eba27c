"""New names, for a model with other defaults or for files that were uploaded."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from surefoot.convert.checkpoint import Checkpoint, holds_adapter, holds_checkpoint
from surefoot.convert.formats import DEFAULT_FORMAT, checked_format
from surefoot.errors import (
    InvalidArgumentError,
    ModelFileError,
    ModelNotFoundError,
    UnsupportedModelError,
)
from surefoot.store.adapters import adapter_file, find_adapter, is_repository, uploaded_adapter_file
from surefoot.store.cache import converted_path, converted_projector_path
from surefoot.store.catalog.blobs import blob_path, joined
from surefoot.store.catalog.finding import require
from surefoot.store.catalog.modelfiles import ROLES, Recipe, checked_parameters
from surefoot.store.catalog.preparing import prepared
from surefoot.store.catalog.quantizing import quantized
from surefoot.store.catalog.removing import put
from surefoot.store.catalog.resolving import hides_a_name, resolve
from surefoot.store.entry import Entry, Modelfile
from surefoot.store.file_kinds import PROJECTOR_ARCHITECTURE, kind_of_file
from surefoot.store.names import check_new_name, is_blob_name, normal_name
from surefoot.store.origins import origin_of
from surefoot.store.parts import parts_of
from surefoot.store.projectors import Projector, projector_of
from surefoot.store.projectors.bringing import bring_projector, text_only_after_a_fault
from surefoot.store.projectors.converted import has_vision, write_projector
from surefoot.store.projectors.headers import header_at
from surefoot.store.records import NAMED


def create(
    name: str,
    modelfile: Modelfile = Modelfile(),  # noqa: B008
    *,
    source: str | Entry | None = None,
    files: Mapping[str, str] | None = None,
    adapters: Mapping[str, str] | None = None,
    weight_format: str | None = None,
) -> Entry:
    """Gives `name` to `source`, an entry or its name in the catalogue, or else to stored `files`.

    `files` and `adapters` map files' names to the digests of blobs. `files` are a GGUF file or its
    parts, with any projector; or a checkpoint of safetensors. With `weight_format`, the weights
    are converted to that. `adapters` are GGUF files, or those of one PEFT adapter. What
    `modelfile` leaves empty stays as the source has it, and parameters add up. A model that had
    the name is replaced.
    """
    check_new_name(name)
    if bool(source) == bool(files):
        raise InvalidArgumentError("A model is made from either another model or files: give one")
    blobs = _stored(files or {})
    added = _stored(adapters or {})
    base = _entry(source) if source else _of_blobs(name, blobs, weight_format or DEFAULT_FORMAT)
    if weight_format and not holds_checkpoint(blobs):
        uploads = () if source else (base.path, *base.sources)  # They go when the name does.
        base = replace(quantized(base, weight_format), sources=uploads)
    if holds_adapter(added):
        return _create(name, base, modelfile, [uploaded_adapter_file(name, added, base.path)])
    return _create(name, base, modelfile, added.values())


def create_from(name: str, recipe: Recipe, folder: Path, *, progress: bool = False) -> Entry:
    """For a user's own Modelfile, whose paths count from `folder`. It downloads what is missing.
    The user's files stay where they are, and are not copied."""

    def located(text: str) -> str:
        path = folder / os.path.expanduser(text)
        is_path = os.path.exists(path) and not hides_a_name(path, text)
        return str(path) if is_path or text.startswith(".") else text

    check_new_name(name)
    adapters = [
        each if is_repository(located(each)) else str(folder / os.path.expanduser(each))
        for each in recipe.adapters
    ]
    for each in adapters:
        find_adapter(each)  # Before the model is downloaded.
    source, projector = located(recipe.source), recipe.projector and located(recipe.projector)
    if projector and _is_projector(Path(source)):
        source, projector = projector, source
    base = _with_parts(resolve(source, progress=progress))
    if projector:
        base = replace(base, projector=_checked_projector(base, projector, progress))
    elif isinstance(origin_of(base.path), Path):  # The folder need not stay, so it cannot wait.
        base = replace(base, projector=base.projector or bring_projector(base, progress=progress))
    if recipe.draft:
        base = replace(
            base, draft=resolve(located(recipe.draft), progress=progress).path.absolute()
        )
    files = (adapter_file(each, base.path).absolute() for each in adapters)
    return _create(name, base, recipe.modelfile, files)


def copy(source: str | Entry, destination: str) -> Entry:
    """A second name for the same files, which are freed with the last of their names."""
    check_new_name(destination)
    entry = _entry(source)
    if normal_name(entry.name) == normal_name(destination):
        return entry
    return _named(replace(entry, name=destination, origin="created"))


def keep(name: str, entry: Entry) -> Entry:
    """Names an entry that has been running, exactly as it is: nothing of another is merged in."""
    check_new_name(name)
    return _named(replace(_with_parts(entry), name=name, origin="created"))


def _with_parts(entry: Entry) -> Entry:
    """An entry for a path knows only the first, and from the present folder."""
    if entry.origin != "path":
        return entry
    parts = (entry.path.with_name(part).absolute() for part in parts_of(entry.path.name)[1:])
    return replace(entry, path=entry.path.absolute(), sources=tuple(parts))


def _entry(source: str | Entry) -> Entry:
    return require(source) if isinstance(source, str) else _with_parts(source)


def _create(name: str, base: Entry, given: Modelfile, adapters: Iterable[Path]) -> Entry:
    from surefoot.store.catalog.details import read_details

    if any(message.get("role") not in (*ROLES, "tool") for message in given.messages):
        raise InvalidArgumentError(f"A message's role must be one of {', '.join(ROLES)}")
    old = base.modelfile
    modelfile = Modelfile(
        template=given.template or old.template,
        renderer=given.renderer or ("" if given.template else old.renderer),
        system=given.system or old.system,
        messages=tuple(given.messages or old.messages),
        parameters={**old.parameters, **checked_parameters(given.parameters)},
        licenses=tuple(dict.fromkeys((*old.licenses, *given.licenses))),
    )
    if old.digest:  # It says that a model without a template is one that does not chat.
        digest = hashlib.sha256(ascii((old.digest, modelfile)).encode()).hexdigest()
        modelfile = replace(modelfile, digest=digest)
    adapters = tuple(
        {os.path.realpath(each): each for each in (*base.adapters, *adapters)}.values()
    )
    entry = replace(base, name=name, origin="created", modelfile=modelfile, adapters=adapters)
    if "num_ctx" in given.parameters:
        entry = replace(entry, context_length=max(modelfile.parameters.get("num_ctx", 0), 0))
    if _is_projector(entry.path):
        raise InvalidArgumentError(
            f"{entry.path.name} is a projector, not a model: name the model in another FROM line"
        )
    for path in entry.needed_files:
        is_adapter = read_details(path).metadata.get("general.type") == "adapter"
        if is_adapter != (path in adapters) or (path == entry.path and is_adapter):
            fault = "is an adapter, not a model" if is_adapter else "is not an adapter"
            raise InvalidArgumentError(f"{path.name} {fault}")
    if (reason := prepared(entry)[1].cannot_chat) and (given.template or given.renderer):
        raise InvalidArgumentError(reason.partition(". Send raw")[0])
    return _named(entry)


def _is_projector(path: Path) -> bool:
    from surefoot.store.catalog.details import read_details

    is_companion = kind_of_file(path) == "companion"
    return is_companion and read_details(path).architecture == PROJECTOR_ARCHITECTURE


def _checked_projector(model: Entry, given: str, progress: bool) -> Path:
    """One of Ollama's blobs may be of a kind that the engine lacks: the model still takes text."""
    found = projector_of(model, given)
    path = found.path(progress=progress) if isinstance(found, Projector) else Path(given)
    fault = header_at(model.path).fault_of(path)
    is_lacked = type(fault) is UnsupportedModelError  # And not a ProjectorMismatchError.
    if fault and not (is_lacked and is_blob_name(path.name) and _is_projector(path)):
        raise ModelFileError(f"{path} cannot be the projector of {model.name}. {fault}")
    return path


def _named(entry: Entry) -> Entry:
    """A download's name can take other defaults, but other weights would delete it."""
    old = NAMED.get(entry.name)
    is_download = old and old.origin in ("hub", "registry") and os.path.isfile(old.path)
    if old and is_download and os.path.realpath(old.path) != os.path.realpath(entry.path):
        raise InvalidArgumentError(
            f"{old.name} is a model that you downloaded: choose another name, or remove it first"
        )
    return put(entry)


def _stored(files: Mapping[str, str]) -> dict[str, Path]:
    paths = {name: blob_path(digest) for name, digest in sorted(files.items())}
    for name, path in paths.items():
        if not path.is_file():
            raise ModelNotFoundError(f"The blob {files[name]} is not here: upload it first")
    return paths


def _of_blobs(name: str, blobs: dict[str, Path], weight_format: str) -> Entry:
    if holds_checkpoint(blobs):
        from surefoot.convert.converter import convert_checkpoint

        weight_format = checked_format(weight_format)
        version = hashlib.sha256(ascii(blobs).encode()).hexdigest()[:12]
        path = converted_path("upload", version, weight_format)
        checkpoint = Checkpoint(name, name, list(blobs), blobs.__getitem__)
        if not path.is_file():
            convert_checkpoint(checkpoint, path, weight_format, False)
        tower = converted_projector_path(path)
        with text_only_after_a_fault(name):
            if not tower.is_file() and has_vision(checkpoint):
                write_projector(checkpoint, tower, weight_format, False)
        converted = tower if tower.is_file() else None
        return Entry(name, path, projector=converted, sources=tuple(blobs.values()))
    kinds = {file: kind_of_file(path, file) for file, path in blobs.items()}
    models = [file for file, kind in kinds.items() if kind == "model"]
    if not models or (len(models) > 1 and len(models) != len(parts_of(models[0]))):
        raise ModelFileError(
            f"The files hold {len(models)} GGUF models: give one, whole or in all its parts, or "
            "safetensors with their config.json"
        )
    weights, parts = joined(name, [blobs[file] for file in models])
    entry = Entry(name, weights, sources=parts)
    projectors = [file for file, path in blobs.items() if _is_projector(path)]
    if len(projectors) > 1:
        raise ModelFileError(f"The files hold {len(projectors)} projectors: give one")
    if projectors:
        return replace(entry, projector=_checked_projector(entry, str(blobs[projectors[0]]), False))
    return entry
