"""Loads everything that a `Llama` is made of from one GGUF file."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from surefoot.chat.prompter import ChatPrompter
from surefoot.errors import DeviceWarning, ModelError, ModelFileError, ModelWarning
from surefoot.generation.failover import Failover, describe_notice
from surefoot.generation.runner import Runner
from surefoot.generation.scheduler import Scheduler
from surefoot.native.context import Context, ContextSettings, Weights
from surefoot.native.model_file import ArrayValue, MetadataValue, ModelFile
from surefoot.state.identity import ModelIdentity
from surefoot.text.tokenizer import Tokenizer
from surefoot.warn import warn


@dataclass(frozen=True)
class LoadedModel:
    metadata: dict[str, str]
    tokenizer: Tokenizer
    prompter: ChatPrompter
    identity: ModelIdentity
    runner: Runner | None  # None where only the vocabulary is loaded.


@contextmanager
def open_model_file(path: Path) -> Iterator[ModelFile]:
    """A fault found while it is open is reported with the file's path."""
    try:
        with closing(ModelFile(path)) as file:
            yield file
    except ModelError as error:
        raise type(error)(f"Cannot load {path}: {error}") from None


def load_model(
    path: Path, settings: ContextSettings | None, *, logits_all: bool, recovers: bool
) -> LoadedModel:
    """Without `settings`, loads only the vocabulary."""
    with open_model_file(path) as file:
        # The context first: an unknown architecture explains more than its unknown tokenizer.
        context = Context(file, settings) if settings else None
        try:
            tokenizer = Tokenizer(file)
            identity = _identity(path, settings or ContextSettings())
            runner = None
            if context and settings:
                _check_context(context, settings, tokenizer, file.metadata)
                failover = Failover(context, settings, recovers=recovers)
                runner = Runner(Scheduler(context, failover, logits_all=logits_all), tokenizer)
        except BaseException:
            if context:
                context.close()  # Now, although the traceback keeps it reachable.
            raise
    metadata = _as_strings(file.metadata)
    return LoadedModel(metadata, tokenizer, ChatPrompter(metadata, tokenizer), identity, runner)


def _identity(path: Path, settings: ContextSettings) -> ModelIdentity:
    identity = ModelIdentity(path, settings.rope_freq_base, settings.rope_freq_scale)
    if settings.weights == Weights.COPY:  # The file may be gone by the time that it is needed.
        identity.digest()
    return identity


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
    rope = f"{metadata['general.architecture']}.rope"
    _check_override(
        "rope_freq_base", settings.rope_freq_base, metadata.get(f"{rope}.freq_base", 1e4)
    )
    factor = metadata.get(f"{rope}.scaling.factor")
    if isinstance(factor, float) and factor > 1:
        _check_override("rope_freq_scale", settings.rope_freq_scale, 1 / factor)


def _check_override(name: str, value: float, own: MetadataValue) -> None:
    """LangChain passes its own defaults, whatever the model."""
    if value and isinstance(own, int | float) and not math.isclose(value, own, rel_tol=1e-6):
        warn(
            f"{name}={value:g} overrides the model's own {own:g}, which usually harms its answers. "
            "Pass 0 to use the model's",
            ModelWarning,
        )


def _as_strings(metadata: Mapping[str, MetadataValue]) -> dict[str, str]:
    """As llama-cpp-python gives them, which leaves out arrays."""

    def spell(value: MetadataValue) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        return f"{value:f}" if isinstance(value, float) else str(value)

    return {
        key: spell(value) for key, value in metadata.items() if not isinstance(value, ArrayValue)
    }
