"""Loads everything that a `Llama` is made of from a GGUF model and any adapter."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from surefoot.chat.prompter import ChatPrompter
from surefoot.errors import (
    DeviceWarning,
    InvalidArgumentError,
    ModelError,
    ModelFileError,
    ModelNotFoundError,
    UnsupportedModelError,
)
from surefoot.model import rope_scaling
from surefoot.model.overrides import refuse_unread
from surefoot.native.context import Context, ContextSettings, Weights
from surefoot.native.model_file import ArrayValue, MetadataValue, ModelFile, Override
from surefoot.scheduler.classifier import Classifier, read_classifier
from surefoot.scheduler.failover import Failover, describe_notice
from surefoot.scheduler.runner import Runner
from surefoot.scheduler.scheduler import Scheduler
from surefoot.state.identity import ModelIdentity, changes_in
from surefoot.store.damage import advice_for_damaged
from surefoot.store.parts import parts_of
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import reraise_interrupt, start_thread
from surefoot.util.warn import warn


@dataclass(frozen=True)
class ModelSource:
    path: Path
    overrides: Mapping[str, Override] = field(default_factory=dict)
    adapter: Path | None = None


@dataclass(frozen=True)
class LoadedModel:
    metadata: dict[str, str]
    tokenizer: Tokenizer
    prompter: ChatPrompter
    identity: ModelIdentity
    runner: Runner | None = None  # None where only the vocabulary is loaded.
    classifier: Classifier | None = None
    reach: int | None = None  # The longest context that should work, if that is known.


def find_adapter(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    if not os.path.exists(path):
        raise ModelNotFoundError(f"The adapter does not exist: lora_path is {name}")
    if path.is_dir() or path.suffix == ".safetensors":
        raise UnsupportedModelError(
            f"The adapter {name} is no GGUF file: convert a PEFT adapter with llama.cpp's "
            "convert_lora_to_gguf.py"
        )
    return path


@contextmanager
def open_model_file(path: Path) -> Iterator[ModelFile]:
    """A fault found while it is open is reported with the file's path."""
    with _reporting(ModelSource(path)), closing(ModelFile(path)) as file:
        yield file


@contextmanager
def open_source(source: ModelSource) -> Iterator[tuple[ModelFile, ModelFile | None]]:
    """As `open_model_file`, for a model and its adapter."""
    with ExitStack() as stack:
        adapter = None
        if source.adapter:
            with _reporting(ModelSource(source.adapter)):
                adapter = stack.enter_context(closing(ModelFile(source.adapter)))
        with _reporting(source), closing(ModelFile(source.path, source.overrides)) as file:
            yield file, adapter


def load_model(
    source: ModelSource, settings: ContextSettings | None, *, logits_all: bool, recovers: bool
) -> LoadedModel:
    """Without `settings`, loads only the vocabulary."""
    with open_source(source) as (file, adapter):
        # Before the slow part, during which other files may take these names.
        identity = _identity(source, settings, file) if settings else ModelIdentity([])
        # The context first: an unknown architecture explains more than its unknown tokenizer.
        context = Context(file, replace(settings, adapter=adapter)) if settings else None
        try:
            tokenizer = Tokenizer(file)
            metadata = _as_strings(file.metadata)
            model = LoadedModel(metadata, tokenizer, ChatPrompter(metadata, tokenizer), identity)
            if context and settings:
                _check_context(context, settings, tokenizer, file.metadata)
                failover = Failover(context, settings, recovers=recovers)
                scheduler = Scheduler(context, failover, logits_all=logits_all)
                if settings.weights == Weights.COPY:  # The user is free to overwrite the files.
                    scheduler.after_first_token = lambda: start_thread(identity.digest)
                model = replace(
                    model,
                    runner=Runner(scheduler, tokenizer),
                    classifier=read_classifier(file, context),
                    reach=rope_scaling.reach(
                        context.trained_context_length, settings, file.metadata
                    ),
                )
            if source.overrides:
                refuse_unread(file, vocab_only=context is None)
        except BaseException:
            if context:
                context.close()  # Now, although the traceback keeps it reachable.
            raise
    return model


@contextmanager
def _reporting(source: ModelSource) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        reraise_interrupt()
        changes = [f"the adapter {source.adapter}"] * bool(source.adapter)
        changes += ["kv_overrides"] * bool(source.overrides)
        changed = f" with {' and '.join(changes)}" if changes else ""
        is_overridden = any(f"'{key}'" in str(error) for key in source.overrides)
        kind = InvalidArgumentError if is_overridden else type(error)
        message = f"Cannot load {source.path}{changed}: {error}"
        if kind is ModelFileError and not changed and (advice := advice_for_damaged(source.path)):
            message += f". {advice}"
        raise kind(message) from None


def files_of(path: Path, file: ModelFile) -> list[Path]:
    """Parts that were joined may be gone, with the first one's name left."""
    is_split = file.metadata.get("split.count", 0) not in (0, 1)
    parts = [path.with_name(name) for name in parts_of(path.name)] if is_split else []
    return [part for part in parts if part.exists()] or [path]


def _identity(source: ModelSource, settings: ContextSettings, file: ModelFile) -> ModelIdentity:
    return ModelIdentity(
        files_of(source.path, file),
        rope=(settings.rope_freq_base, settings.rope_freq_scale),
        changes=changes_in(settings, source.overrides, file),
        adapter=(source.adapter, settings.adapter_scale) if source.adapter else None,
    )


def _check_context(
    context: Context,
    settings: ContextSettings,
    tokenizer: Tokenizer,
    metadata: Mapping[str, MetadataValue],
) -> None:
    if tokenizer.size != context.vocab_size:
        raise ModelFileError(
            f"the vocabulary has {tokenizer.size} tokens, but the weights are for "
            f"{context.vocab_size}"
        )
    if notice := context.notice():
        warn(describe_notice(notice, context), DeviceWarning)
    rope_scaling.check_against_model(settings, metadata)


def _as_strings(metadata: Mapping[str, MetadataValue]) -> dict[str, str]:
    """As llama-cpp-python gives them, which leaves out arrays."""

    def spell(value: MetadataValue) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:f}" if isinstance(value, float) else str(value)

    return {
        key: spell(value) for key, value in metadata.items() if not isinstance(value, ArrayValue)
    }
