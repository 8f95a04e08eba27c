"""The parts that a model is made of, loaded from a GGUF file and any adapters."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from surefoot import errors
from surefoot.chat.prompter import ChatPrompter
from surefoot.model import rope_scaling
from surefoot.model.adapter_choice import adapters_in
from surefoot.model.adapters import Adapters
from surefoot.model.configuring import context_settings
from surefoot.model.options.defaults import ReplyDefaults
from surefoot.model.options.load import LoadOptions
from surefoot.model.options.overrides import refuse_unread
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.requests import CallSettings
from surefoot.model.sight import Sight
from surefoot.native.context import Context, ContextSettings, Weights
from surefoot.native.model_file import ArrayValue, MetadataValue, ModelFile
from surefoot.native.placement import Placement
from surefoot.scheduler.dense import Head
from surefoot.scheduler.encoder import Encoder
from surefoot.scheduler.failover import Failover, describe_notice
from surefoot.scheduler.heads import (
    Classifier,
    Pooling,
    read_classifier,
    read_projection,
)
from surefoot.scheduler.runner import Runner
from surefoot.scheduler.sampling.seeds import Seeds
from surefoot.scheduler.scheduler import Scheduler
from surefoot.state.identity import ModelIdentity, changes_in
from surefoot.store.adapters import adapter_file, find_adapter
from surefoot.store.entry import Modelfile
from surefoot.store.opening import ModelSource, files_of, open_companion, open_source
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import start_thread
from surefoot.util.warn import warn

_VOCAB_ONLY = "The model was loaded with vocab_only=True, so it can only tokenize"


def source_of(path: Path, options: LoadOptions) -> ModelSource:
    adapter = adapter_file(options.lora_path, path) if options.lora_path else None
    return ModelSource(path, options.kv_overrides or {}, adapter)


class LoadedModel:
    def __init__(
        self,
        path: Path,
        options: LoadOptions,
        defaults: ReplyOptions | None = None,
        *,
        vocab_only: bool = False,
        logits_all: bool = False,
        recovers: bool = True,
        defers: bool = False,
        predictor: Path | None = None,
    ) -> None:
        """One that `recovers` carries on from the CPU when a GPU fails. One that `defers` gives
        its first token before its weights are repacked, for a caller who is waiting already."""
        self.path, self.vocab_only = path.absolute(), vocab_only
        self.seeds = Seeds(options.seed)
        self.modelfile = Modelfile()  # What it puts before each conversation.
        self.classifier: Classifier | None = None
        self._projection: Head | None = None
        self._runner: Runner | None = None
        self._adapters: Adapters | None = None
        for each in () if vocab_only else adapters_in(options):
            find_adapter(each.path)  # Before the slow part.
        source = source_of(path, replace(options, lora_path=None) if vocab_only else options)
        settings = context_settings(options)
        self.sight = Sight(self.path, LoadOptions(vision=False) if vocab_only else options)
        if defers and settings.weights == Weights.AUTO:
            settings = replace(settings, weights=Weights.DEFERRED)
        with open_companion(predictor) as predictor_file, open_source(source) as (file, adapter):
            # Before the slow part, during which other files may take these names.
            self.identity = ModelIdentity([]) if vocab_only else _identity(source, settings, file)
            # The context first: an unknown architecture explains more than its unknown tokenizer.
            with_files = replace(settings, adapter=adapter, predictor=predictor_file)
            context = None if vocab_only else Context(file, with_files)
            try:
                self.tokenizer = Tokenizer(file)
                self.metadata = _as_strings(file.metadata)
                self.prompter = ChatPrompter(self.metadata, self.tokenizer)
                self.defaults = ReplyDefaults(self.metadata, defaults or ReplyOptions())
                self.pooling = _pooling(options.pooling_type, self.metadata)
                self.settings = self._call_settings(options)
                if context:
                    _check_context(context, self.tokenizer)
                    rope_scaling.check_against_model(settings, file.metadata)
                    _check_reach(options.n_ctx or 0, context, settings, file.metadata)
                    failover = Failover(context, settings, recovers=recovers)
                    has_experts = bool(file.setting("expert_count"))
                    self.sight.attach(context, self.tokenizer)
                    encoder = Encoder(context, self.sight.tower_of)
                    scheduler = Scheduler(
                        context, failover, encoder, logits_all=logits_all, has_experts=has_experts
                    )
                    if settings.weights == Weights.COPY:  # The user is free to overwrite the files.
                        digest = self.identity.digest
                        scheduler.after_first_token = lambda: start_thread(digest)
                    self._runner = Runner(scheduler, self.tokenizer, speculates=options.speculate)
                    self._projection = read_projection(file, context)
                    self.classifier = read_classifier(file, context)
                    if options.pooling_type == Pooling.RANK and not self.classifier:
                        raise errors.UnsupportedFeatureError(
                            "pooling_type=4 asks for a reranker's score, but the model has no "
                            "classifier"
                        )
                if source.overrides:
                    refuse_unread(file, vocab_only=vocab_only)
            except BaseException:
                if context:
                    context.close()  # Now, although the traceback keeps it reachable.
                raise
        if not vocab_only:
            self._load_adapters(options)

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            raise errors.StateError(_VOCAB_ONLY)
        return self._runner

    @property
    def adapters(self) -> Adapters:
        if self._adapters is None:
            raise errors.StateError(_VOCAB_ONLY)
        return self._adapters

    @property
    def projection(self) -> Head:
        if self._projection is None:
            raise errors.StateError(_VOCAB_ONLY)
        return self._projection

    @property
    def scheduler(self) -> Scheduler:
        return self.runner.scheduler

    @property
    def context(self) -> Context:
        return self.runner.scheduler.context

    @property
    def placement(self) -> Placement:
        return self.scheduler.between_steps(self.context.placement)

    @property
    def can_see(self) -> bool:
        """It loads no tower, and uses no network."""
        return self.sight.can_see

    def tower_bytes(self) -> int:
        """The host memory that the tower and its embeddings hold, or that the tower would take."""
        if self.vocab_only:
            return 0
        encoder = self.scheduler.encoder
        weights = encoder.weight_bytes
        return encoder.embedding_bytes + (self.sight.weight_bytes() if weights is None else weights)

    def use_projector(self, path: str, *, offload: bool = True) -> None:
        """For the pictures of later requests. It is checked as `mmproj` is."""
        self.sight.use(path, offloads=offload)

    def conversation(self, messages: Any, settings: CallSettings) -> Any:
        """With what its Modelfile puts first. What is no list is left to be refused."""
        modelfile = self.modelfile
        if settings.formatter or settings.chat_format != self.settings.chat_format:
            modelfile = replace(modelfile, cannot_chat="")
        is_list = isinstance(messages, list | tuple) and messages
        return modelfile.conversation(messages) if is_list else messages

    def close(self) -> None:
        if self._runner:
            self._runner.scheduler.close(self.sight.close)

    def _load_adapters(self, options: LoadOptions) -> None:
        others = adapters_in(options)
        first = others.pop(0) if options.lora_path else None
        self._adapters = Adapters(self.scheduler, self.path, self.identity, first)
        try:
            for each in others:
                self._adapters.load(each.path, each.name)
            if options.lora_scales:
                self._adapters.choose({each.id: each.scale for each in adapters_in(options)})
        except BaseException:
            self.close()
            raise

    def _call_settings(self, options: LoadOptions) -> CallSettings:
        window = options.last_n_tokens_size
        return CallSettings(
            options.chat_format or self.prompter.default_format,
            options.chat_template_kwargs or {},
            self.defaults.penalty_window() if window is None else window,
            suffix_first=bool(options.spm_infill),
        )


def _pooling(chosen: int | None, metadata: Mapping[str, str]) -> Pooling:
    if chosen is not None and chosen >= 0:
        return Pooling(chosen)
    own = metadata.get(f"{metadata.get('general.architecture')}.pooling_type")
    return next((each for each in Pooling if str(each.value) == own), Pooling.NONE)


def _identity(source: ModelSource, settings: ContextSettings, file: ModelFile) -> ModelIdentity:
    return ModelIdentity(
        files_of(source.path, file),
        rope=(settings.rope_freq_base, settings.rope_freq_scale),
        changes=changes_in(settings, source.overrides, file),
        adapter=(source.adapter, settings.adapter_scale) if source.adapter else None,
    )


def _check_context(context: Context, tokenizer: Tokenizer) -> None:
    if tokenizer.size != context.vocab_size:
        raise errors.ModelFileError(
            f"the vocabulary has {tokenizer.size} tokens, but the weights are for "
            f"{context.vocab_size}"
        )
    if notice := context.notice():
        warn(describe_notice(notice, context), errors.DeviceWarning)


def _check_reach(
    n_ctx: int, context: Context, settings: ContextSettings, metadata: Mapping[str, MetadataValue]
) -> None:
    reach = rope_scaling.reach(context.trained_context_length, settings, metadata)
    if reach and min(n_ctx, context.context_length) > reach:
        is_own = reach == context.trained_context_length
        warn(
            f"n_ctx={n_ctx} is more than the {reach} tokens that the model "
            f"{'was trained on' if is_own else 'reaches with this RoPE scaling'}; its answers "
            "will degrade beyond that",
            errors.ModelWarning,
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
