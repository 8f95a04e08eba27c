"""The `Llama` class: llama-cpp-python's interface, over a `Model`."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, overload

from surefoot import llama_types as types
from surefoot import store
from surefoot.compat import batches, params, replies, requests, scoring, vectors
from surefoot.compat.adapter_methods import AdapterMethods, adapter_keywords
from surefoot.compat.binding import bound, forwarded_to, given
from surefoot.compat.drafts import draft_of
from surefoot.compat.handles import ContextHandle, ModelHandle
from surefoot.compat.keywords import (
    Bias,
    ChatKeywords,
    Choices,
    CompletionKeywords,
    Criteria,
    Json,
    Processors,
    Prompt,
    ResponseFormat,
    Stop,
    ToolChoice,
    Tools,
    TypeOf,
)
from surefoot.compat.private_attributes import PrivateAttributes
from surefoot.compat.token_methods import TokenMethods
from surefoot.compat.unknown_keywords import check_unknown
from surefoot.compat.vision import with_projector_of_handler
from surefoot.compat.vocabulary_methods import VocabularyMethods
from surefoot.errors import InvalidArgumentError, StateError
from surefoot.llama_grammar import LlamaGrammar
from surefoot.llama_tokenizer import BaseLlamaTokenizer, LlamaTokenizer
from surefoot.model import drafting
from surefoot.model.adapter_choice import LoraAdapter, LoraChoice
from surefoot.model.configuring import context_settings
from surefoot.model.model import Model
from surefoot.model.options.declaring import IdleOptionError
from surefoot.model.options.defaults import sampling_of
from surefoot.model.options.load import LoadOptions
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.requests import CallSettings, RankRequest
from surefoot.native.placement import Placement
from surefoot.scheduler.sampling.seeds import Seeds
from surefoot.state.caches import BaseLlamaCache
from surefoot.state.llama_state import LlamaState
from surefoot.store.adapters import find_adapter, lasting_name
from surefoot.util.checks import path_or_name
from surefoot.vision.pictures import opened_picture

if TYPE_CHECKING:
    from typing_extensions import Unpack

_logger = logging.getLogger("surefoot")

T = TypeVar("T")
_LlamaT = TypeVar("_LlamaT", bound="Llama")

# Keywords that are attributes too, and that a pickle takes from there.
_LIVE_KEYWORDS = (
    "verbose", "chat_format", "chat_handler", "chat_template_kwargs", "draft_model",
    "last_n_tokens_size", "spm_infill",
)  # fmt: skip
_PER_CALL_KEYWORDS = {"stream", *CompletionKeywords.__annotations__, *ChatKeywords.__annotations__}


class Llama(TokenMethods, VocabularyMethods, AdapterMethods, PrivateAttributes):
    """A language model. One instance can be shared between threads."""

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        device: str | None = "auto",
        on_device_error: Literal["recover", "raise"] = "recover",
        n_gpu_layers: int | None = None,
        n_cpu_moe: int | None = None,
        split_mode: int = 1,
        main_gpu: int = 0,
        tensor_split: Sequence[float] | None = None,
        vocab_only: bool = False,
        use_mmap: bool = True,
        use_mlock: bool = False,
        kv_overrides: Mapping[str, object] | None = None,
        seed: int | None = 0xFFFFFFFF,
        n_ctx: int = 0,
        n_batch: int = 512,
        n_ubatch: int = 512,
        n_threads: int | None = None,
        n_threads_batch: int | None = None,
        rope_scaling_type: int | None = -1,
        pooling_type: int = -1,
        attention_type: int = -1,
        rope_freq_base: float = 0.0,
        rope_freq_scale: float = 0.0,
        yarn_ext_factor: float = -1.0,
        yarn_attn_factor: float = 1.0,
        yarn_beta_fast: float = 32.0,
        yarn_beta_slow: float = 1.0,
        yarn_orig_ctx: int = 0,
        logits_all: bool = False,
        embedding: bool = False,
        offload_kqv: bool = True,
        flash_attn: bool = False,
        op_offload: bool | None = None,
        swa_full: bool | None = None,
        no_perf: bool = False,
        last_n_tokens_size: int | None = None,
        lora_base: str | None = None,
        lora_scale: float = 1.0,
        lora_path: str | os.PathLike[str] | None = None,
        lora_adapters: Mapping[str, str | os.PathLike[str]] | None = None,
        lora_scales: Mapping[str, float] | None = None,
        numa: bool | int = False,
        chat_format: str | None = None,
        chat_handler: Callable[..., Any] | None = None,
        chat_template_kwargs: Json | None = None,
        speculate: bool = True,
        draft_model: "Llama | str | os.PathLike[str] | drafting.DraftFunction | None" = None,
        mmproj: str | os.PathLike[str] | None = None,
        vision: bool = True,
        mmproj_offload: bool = True,
        image_min_tokens: int | None = None,
        image_max_tokens: int | None = None,
        tokenizer: BaseLlamaTokenizer | None = None,
        type_k: int | None = None,
        type_v: int | None = None,
        spm_infill: bool = False,
        verbose: bool = False,
        **kwargs: object,
    ) -> None:
        """Loads a GGUF file, a folder of safetensors, a hub repository or one of Ollama's names.

        Args:
            device: "auto" or "cpu"; "cuda" or "cuda:N" makes a GPU a requirement.
            on_device_error: When a GPU fails in use, "recover" warns and carries on from the CPU.
            n_gpu_layers: How many layers go to GPUs. By default, all that fit.
            n_cpu_moe: The experts of this many first layers stay on the CPU; -1 or True is all.
                By default, only those that the GPUs cannot fit.
            n_ctx: The most tokens in a prompt and its reply, rounded up to a multiple of 256.
                0 is the model's own length, as far as memory allows.
            n_threads: By default, the physical cores that this process may use.
            seed: Makes the series of replies repeatable. By default it is random.
            logits_all: Keeps the logits of every token in `scores`, not just the last.
            embedding: Allows `embed` and `create_embedding`. An encoder does not need it.
            speculate: Guesses tokens ahead from the text so far, which speeds some replies up.
            draft_model: Guesses too: a smaller model of the same family, or its path or name.
            mmproj: The projector that lets it see. By default, the one that comes with the model.
            image_max_tokens: The most that one picture becomes. Fewer are quicker, and see less.
            lora_path: A GGUF or PEFT LoRA adapter, whose changes are multiplied by `lora_scale`.
            lora_adapters: More of them, by name. They are off until they are chosen.
            lora_scales: Chooses some of those from the start, as `set_lora` does later.
            kv_overrides: Values that stand in for those in the file's metadata.
            use_mmap: False copies all weights, so that the file may change after loading.
            verbose: Prints where the model was placed.

        Sampling keywords, `max_tokens` and `stop` become the defaults of every reply.
        `docs/api.md` describes the rest.
        """
        keywords = given(locals(), but="kwargs")
        check_unknown(kwargs, [*keywords, *requests.REPLY_KEYWORDS], _PER_CALL_KEYWORDS)
        defaults = ReplyOptions.of({name: kwargs.get(name) for name in requests.REPLY_KEYWORDS})
        keywords = params.without_langchains_rope(keywords, kwargs)
        params.check_own(keywords | kwargs)
        is_draft_named = isinstance(draft_model, str | os.PathLike)
        loading = with_projector_of_handler(keywords)
        options = LoadOptions.of(loading if is_draft_named else loading | {"draft_model": None})
        # What is wrong in itself fails before any download.
        context_settings(options)
        sampling_of(defaults, 0)
        if options.lora_path and not vocab_only:
            find_adapter(options.lora_path)
            keywords["lora_path"] = lasting_name(options.lora_path)
        if isinstance(mmproj, str | os.PathLike) and os.path.exists(mmproj):
            keywords["mmproj"] = os.path.abspath(mmproj)  # A pickle may be loaded elsewhere.
        progress = params.shows_progress(verbose)
        if options.draft_model and not vocab_only:
            found = store.resolve_model(options.draft_model, progress=progress)
            options.draft_model = str(found.absolute())
        self.verbose, self.chat_handler = verbose, chat_handler
        self._draft_path, self.draft_model = options.draft_model, options.draft_model or draft_model
        self.cache: BaseLlamaCache | None = None
        self.n_batch, self.numa, self.tensor_split = n_batch, numa, tensor_split
        self.lora_base, self.lora_path, self.lora_scale = lora_base, lora_path, lora_scale
        self.kv_overrides, self.spm_infill = kv_overrides, spm_infill
        draft = draft_of(self.draft_model, self._draft_path)

        name = path_or_name("model_path", model_path)
        entry = store.resolve(
            model_path if isinstance(model_path, Path) else name, progress=progress
        )
        path = entry.path
        if draft is not None:
            entry = replace(entry, draft=None)
        recovers = on_device_error == "recover"
        core = Model.of(
            entry,
            options,
            defaults,
            vocab_only=vocab_only,
            logits_all=logits_all,
            recovers=recovers,
            defers=True,
        )
        try:
            if draft is not None:
                drafting.check_draft(draft, core)
            self.context_params = params.context_params(keywords, core)
            self.model_params = params.model_params(keywords, core)
            if not vocab_only:
                _logger.info("%s", summary := f"Loaded {path}\n{core.placement}")
                if verbose:
                    print(summary, file=sys.stderr)
        except BaseException:
            core.close()
            raise
        self._core: Model | None = core
        self._seeds = core.seeds  # A closed model can still be pickled.
        self._last_adapters: list[LoraAdapter] = []
        self._came_with_adapter = bool(core.identity.adapter_files)
        if entry.draft and not self.draft_model and core.settings.drafter:
            self._draft_path = self.draft_model = str(entry.draft)
        again = entry.name if entry.origin in ("registry", "created", "ollama") else str(core.path)
        stored = {"model_path": again, "kv_overrides": options.kv_overrides or None}
        self._keywords = keywords | defaults.given() | stored
        self.model_path, self.metadata = str(path), core.metadata
        self.chat_format = core.settings.chat_format
        self.chat_template_kwargs = dict(core.settings.template_kwargs)
        self.last_n_tokens_size = core.settings.penalty_window
        self.n_threads = self.n_threads_batch = self.context_params.n_threads
        self.tokenizer_ = LlamaTokenizer(core) if tokenizer is None else tokenizer
        self._has_own_tokenizer = tokenizer is None

    @classmethod
    def from_pretrained(
        cls: type[_LlamaT],
        repo_id: str,
        filename: str | None = None,
        additional_files: Sequence[str] | None = None,
        local_dir: str | os.PathLike[str] | None = None,
        local_dir_use_symlinks: bool | str = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        *,
        revision: str | None = None,
        weight_format: str = "q8_0",
        **kwargs: Any,
    ) -> _LlamaT:
        """Loads a hub repository, which is downloaded once and then starts offline.

        `filename` is a glob that picks a GGUF file. A repository of safetensors is converted to
        `weight_format`. Other keywords go to `Llama()`.
        """
        path = store.fetch_model(
            path_or_name("repo_id", repo_id),
            filename,
            additional_files=additional_files,
            local_dir=local_dir,
            cache_dir=cache_dir,
            revision=revision,
            weight_format=weight_format,
            progress=params.shows_progress(kwargs.get("verbose")),
        )
        return cls(model_path=path, **kwargs)

    @overload
    def create_completion(
        self, prompt: str | Sequence[int], *args: Any, stream: Literal[False] = False,
        **keywords: "Unpack[CompletionKeywords]",
    ) -> types.CreateCompletionResponse: ...  # fmt: skip
    @overload
    def create_completion(
        self, prompt: str | Sequence[int], *args: Any, stream: Literal[True],
        **keywords: "Unpack[CompletionKeywords]",
    ) -> Iterator[types.CreateCompletionStreamResponse]: ...  # fmt: skip
    @overload
    def create_completion(
        self, prompt: str | Sequence[int], *args: Any, stream: bool,
        **keywords: "Unpack[CompletionKeywords]",
    ) -> (
        types.CreateCompletionResponse | Iterator[types.CreateCompletionStreamResponse]
    ): ...  # fmt: skip
    def create_completion(  # type: ignore[misc]  # `*args` stands for the rest, in order.
        self,
        prompt: str | Sequence[int],
        suffix: str | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        logprobs: int | None = None,
        echo: bool = False,
        stop: Stop = None,
        frequency_penalty: float | None = None,
        presence_penalty: float | None = None,
        repeat_penalty: float | None = None,
        top_k: int | None = None,
        stream: bool = False,
        seed: int | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int | None = None,
        mirostat_tau: float | None = None,
        mirostat_eta: float | None = None,
        model: str | None = None,
        stopping_criteria: Criteria = None,
        logits_processor: Processors = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Bias = None,
        *,
        lora: LoraChoice | None = None,
    ) -> Any:
        """Continues a text or a list of token ids. With `stream`, gives an iterator of chunks.

        A sampling keyword that is None takes the value in the model's file, or else the usual one.
        """
        return replies.completion(self, given(locals()))()

    __call__ = forwarded_to(create_completion)

    @overload
    def create_chat_completion(
        self, messages: Sequence[Json], *args: Any, stream: Literal[False] = False,
        **keywords: "Unpack[ChatKeywords]",
    ) -> types.CreateChatCompletionResponse: ...  # fmt: skip
    @overload
    def create_chat_completion(
        self, messages: Sequence[Json], *args: Any, stream: Literal[True],
        **keywords: "Unpack[ChatKeywords]",
    ) -> Iterator[types.CreateChatCompletionStreamResponse]: ...  # fmt: skip
    @overload
    def create_chat_completion(
        self, messages: Sequence[Json], *args: Any, stream: bool,
        **keywords: "Unpack[ChatKeywords]",
    ) -> (
        types.CreateChatCompletionResponse | Iterator[types.CreateChatCompletionStreamResponse]
    ): ...  # fmt: skip
    def create_chat_completion(  # type: ignore[misc]  # `*args` stands for the rest, in order.
        self,
        messages: Sequence[Json],
        functions: Tools = None,
        function_call: ToolChoice = None,
        tools: Tools = None,
        tool_choice: ToolChoice = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        stream: bool = False,
        stop: Stop = None,
        seed: int | None = None,
        response_format: ResponseFormat = None,
        max_tokens: int | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        repeat_penalty: float | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int | None = None,
        mirostat_tau: float | None = None,
        mirostat_eta: float | None = None,
        model: str | None = None,
        logits_processor: Processors = None,
        grammar: LlamaGrammar | None = None,
        logit_bias: Bias = None,
        logprobs: bool | None = None,
        top_logprobs: int | None = None,
        *,
        parallel_tool_calls: bool = True,
        chat_template_kwargs: Json | None = None,
        lora: LoraChoice | None = None,
    ) -> Any:
        """Answers a conversation, formatted by the model's own chat template.

        The picture in an `image_url` part may be a path, a URL, a file's bytes or a PIL image.
        A tool may be a Python function, and `response_format` a type such as a pydantic class.
        """
        return replies.chat(self, given(locals()))()

    def create_chat_completion_openai_v1(self, *args: Any, **kwargs: Any) -> Any:
        """As `create_chat_completion`, but gives objects of the `openai` package."""
        convert = replies.as_openai_objects()
        return convert(self.create_chat_completion(*args, **kwargs))

    def parse(self, messages: Sequence[Json], response_format: TypeOf[T], **keywords: Any) -> T:
        """Answers a conversation with a value of a type, such as a pydantic class.

        It takes the keywords of `create_chat_completion`, apart from `stream` and tools.
        """
        keywords["response_format"] = response_format
        options = bound(Llama.create_chat_completion, messages, **keywords)
        return cast(T, replies.parsed_chat(self, options)())

    def batch(
        self,
        prompts: Iterable[Prompt | Json],
        *,
        return_exceptions: bool = False,
        **options: Any,
    ) -> list[Any]:
        """Answers many prompts together, each as a call of its own would, and in their order.

        A prompt is a text, token ids, a list of messages, or a dict of keywords with `prompt` or
        `messages` among them. `options` apply to all. With `return_exceptions`, a prompt that
        fails gives its exception, and the others go on.
        """

        def prepare(keywords: dict[str, Any]) -> Callable[[], Any]:
            if "messages" in keywords:
                return replies.chat(self, bound(Llama.create_chat_completion, **keywords))
            return replies.completion(self, bound(Llama.create_completion, **keywords))

        scheduler, raises = self.core_model.scheduler, not return_exceptions
        return batches.answer_all(scheduler, prepare, prompts, options, raises=raises)

    def embed(
        self,
        input: str | Sequence[str],
        normalize: bool = False,
        truncate: bool | None = None,
        return_count: bool = False,
        *,
        lora: LoraChoice | None = None,
        prompt_name: str | None = None,
    ) -> Any:
        """A vector for each text, or without pooling one for each of its tokens.

        A text longer than the context is read in windows, whose vectors are averaged.
        `truncate=True` cuts it instead, and `truncate=False` refuses it. `prompt_name` chooses one
        of the file's prefixes, such as "query".
        """
        [measured] = vectors.call(self, input, truncate, normalize, lora, prompt_name).run()
        return vectors.as_lists(measured, input, return_count)

    def create_embedding(
        self, input: str | Sequence[str], model: str | None = None
    ) -> types.CreateEmbeddingResponse:
        [measured] = vectors.call(self, input).run()
        return vectors.as_response(measured, model or self.model_path)

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        truncate: bool | None = None,
        return_count: bool = False,
        lora: LoraChoice | None = None,
    ) -> Any:
        """A reranker's score for each document, in their order. Higher is more relevant.

        A long document gets the score of its best window. `truncate` is as in `embed`.
        """
        [measured] = self.core_model.rank(RankRequest(query, documents, truncate, lora=lora)).run()
        return tuple(measured) if return_count else measured.values

    def score(
        self,
        prompt: Prompt,
        choices: Choices,
        *,
        per_token: bool = False,
        chat_template_kwargs: Json | None = None,
        lora: LoraChoice | None = None,
    ) -> list[Any]:
        """The log-probability of each choice after a text, token ids or a list of messages.

        The prompt is evaluated once. With `per_token`, each choice has a list in place of its sum.
        """
        [measured] = scoring.call(self, prompt, choices, chat_template_kwargs, lora).run()
        return scoring.result(measured, per_token)

    def set_seed(self, seed: int) -> None:
        self.core_model.seeds = self._seeds = Seeds(seed)

    def save_state(self) -> LlamaState:
        """The evaluated tokens, their cache and logits, and the place in the series of seeds."""
        return self.core_model.save_state()

    def load_state(self, state: LlamaState) -> None:
        """A state that is damaged, or another model's, raises and changes nothing."""
        self.core_model.load_state(state)
        self._seeds = self.core_model.seeds

    def set_cache(self, cache: BaseLlamaCache | None) -> None:
        """Completions start from the cached state that shares most, and store their own."""
        if not isinstance(cache, BaseLlamaCache | None):
            raise InvalidArgumentError(
                f"A cache must be a LlamaRAMCache, a LlamaDiskCache or None, not {cache!r}"
            )
        self.cache = cache

    def tokenizer(self) -> LlamaTokenizer:
        """The one in the model's file."""
        return LlamaTokenizer(self)

    @property
    def model(self) -> ModelHandle:
        return ModelHandle(self)

    @property
    def ctx(self) -> ContextHandle:
        return ContextHandle(self)

    @property
    def placement(self) -> Placement:
        """Each device, with the layers and the memory that it really holds."""
        return self.core_model.placement

    @property
    def can_see(self) -> bool:
        """Whether its chats may hold pictures."""
        return self.core_model.can_see

    def n_ctx(self) -> int:
        return self.core_model.context.context_length

    def n_embd(self) -> int:
        """The length of an embedding, which a projection can make other than the model's width."""
        return self.core_model.projection.width(self.core_model.context.width)

    def pooling_type(self) -> int:
        return self.context_params.pooling_type

    def close(self) -> None:
        """Frees the model's memory and threads. Calls still running raise `StateError`."""
        if core := self._core:
            self._last_adapters = [] if core.vocab_only else core.adapters.listed()
            core.close()
        self._core = None

    def __enter__(self: _LlamaT) -> _LlamaT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the keywords, and loads the file again. It holds no state or cache."""
        live = {name: getattr(self, name) for name in _LIVE_KEYWORDS}
        state = self._keywords | live | {"seed": self._seeds.state}
        if state["vocab_only"]:
            return state
        adapters = self.lora_adapters if self._core else self._last_adapters
        return state | adapter_keywords(adapters, came_with_one=self._came_with_adapter)

    def __setstate__(self, state: dict[str, Any]) -> None:
        try:
            Llama.__init__(self, **state)
        except IdleOptionError as error:  # 0.1 let those be, and a pickle cannot be corrected.
            overrides = (state["kv_overrides"] or {}).items()
            kept = {"kv_overrides": {key: each for key, each in overrides if key not in error.idle}}
            rest = {name: value for name, value in state.items() if name not in error.idle}
            Llama.__setstate__(self, rest | kept)

    @property
    def core_model(self) -> Model:
        """Internal: the model that does the work."""
        if (core := self._core) is None:
            raise StateError("The model is closed")
        return core

    def call_settings(self) -> CallSettings:
        """Internal: the attributes that a program may change between calls, as they are now."""
        core, draft = self.core_model, draft_of(self.draft_model, self._draft_path)
        named = core.settings.drafter if self.draft_model else None
        return CallSettings(
            self.chat_format,
            self.chat_template_kwargs,
            self.last_n_tokens_size,
            suffix_first=self.spm_infill,
            drafter=named if draft is None else drafting.drafter(draft, core),
            cache=self.cache,
            tokenize=None if self._has_own_tokenizer else self.tokenize,
            open_picture=opened_picture,
        )


if not TYPE_CHECKING:

    def __getattr__(name):
        """Programs import most of llama-cpp-python's top-level names from this module too."""
        package = sys.modules[__package__]
        if name in getattr(package, "__all__", ()) and not name.startswith("_"):
            return getattr(package, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
