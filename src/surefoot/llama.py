"""The `Llama` class: llama-cpp-python's interface, over the layers that do the work."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from surefoot import llama_types as types
from surefoot import store
from surefoot.compat import batches
from surefoot.compat.handles import ContextHandle, ModelHandle
from surefoot.compat.keywords import (
    Bias,
    ChatKeywords,
    CompletionKeywords,
    Criteria,
    Json,
    Processors,
    Stop,
)
from surefoot.compat.openai_objects import as_openai_objects
from surefoot.compat.unknown_keywords import check_unknown
from surefoot.errors import InvalidArgumentError, StateError
from surefoot.llama_grammar import LlamaGrammar
from surefoot.llama_tokenizer import BaseLlamaTokenizer, LlamaTokenizer
from surefoot.model import arguments, chatting, completing, configuring
from surefoot.model.calls import JobCall
from surefoot.model.embeddings import EmbeddingCall
from surefoot.model.loading import LoadedModel, ModelSource, find_adapter, load_model
from surefoot.model.overrides import checked_overrides
from surefoot.model.ranking import RankCall
from surefoot.model.rope_scaling import without_langchains_rope
from surefoot.model.sampling_defaults import REPLY_KEYWORDS, SamplingDefaults, chosen_defaults
from surefoot.native.handles import Floats
from surefoot.native.placement import Placement
from surefoot.scheduler.cache.sequence import common_prefix
from surefoot.scheduler.logprobs import log_softmax
from surefoot.scheduler.reply_job import ReplyJob
from surefoot.scheduler.request import Request, TokenArray
from surefoot.scheduler.runner import Runner, TokenStream
from surefoot.scheduler.sampling.seeds import Seeds
from surefoot.scheduler.speculation import Drafter
from surefoot.shapes.responses import Responder
from surefoot.state.caches import BaseLlamaCache
from surefoot.state.llama_state import LlamaState, sequence_of, state_of
from surefoot.state.prompt_cache import PromptCache

if TYPE_CHECKING:
    from typing_extensions import Unpack

_logger = logging.getLogger("surefoot")

_LlamaT = TypeVar("_LlamaT", bound="Llama")

# Keywords that are attributes too, and that a pickle takes from there.
_LIVE_KEYWORDS = (
    "verbose", "chat_format", "chat_handler", "chat_template_kwargs", "draft_model",
    "last_n_tokens_size", "spm_infill",
)  # fmt: skip
_PER_CALL_KEYWORDS = {"stream", *CompletionKeywords.__annotations__, *ChatKeywords.__annotations__}


class Llama:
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
        numa: bool | int = False,
        chat_format: str | None = None,
        chat_handler: Callable[..., Any] | None = None,
        chat_template_kwargs: Json | None = None,
        draft_model: "Llama | Callable[[TokenArray], Iterable[int]] | None" = None,
        tokenizer: BaseLlamaTokenizer | None = None,
        type_k: int | None = None,
        type_v: int | None = None,
        spm_infill: bool = False,
        verbose: bool = False,
        **kwargs: object,
    ) -> None:
        """Loads a GGUF file, a folder of safetensors or a hub repository.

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
            embedding: Allows `embed` and `create_embedding`.
            draft_model: Guesses tokens ahead, which speeds a reply up and never changes it.
            lora_path: A GGUF LoRA adapter, whose changes are multiplied by `lora_scale`.
            kv_overrides: Values that stand in for those in the file's metadata.
            use_mmap: False copies all weights, so that the file may change after loading.
            verbose: Prints where the model was placed.

        Sampling keywords, `max_tokens` and `stop` become the defaults of every reply.
        `docs/api.md` describes the rest.
        """
        options = arguments.given(locals(), but="kwargs")
        check_unknown(kwargs, [*options, *REPLY_KEYWORDS], _PER_CALL_KEYWORDS)
        chosen = chosen_defaults(kwargs)
        options = without_langchains_rope(options, kwargs) | chosen
        settings = configuring.checked_settings(options | kwargs)
        overrides = checked_overrides(kv_overrides)
        adapter = None
        if lora_path and not vocab_only:
            adapter = find_adapter(arguments.path_or_name("lora_path", lora_path))
        self.verbose = verbose
        self.chat_handler = chat_handler
        self.chat_template_kwargs = arguments.keywords("chat_template_kwargs", chat_template_kwargs)
        self.draft_model = draft_model
        if last_n_tokens_size is not None:
            last_n_tokens_size = arguments.whole_number(
                "last_n_tokens_size", last_n_tokens_size, -1
            )
        self.spm_infill = spm_infill
        self.cache: BaseLlamaCache | None = None
        self.n_batch, self.numa, self.tensor_split = n_batch, numa, tensor_split
        self.lora_base, self.lora_path, self.lora_scale = lora_base, lora_path, lora_scale
        self.kv_overrides = kv_overrides
        self._seeds = Seeds(seed)

        name = arguments.path_or_name("model_path", model_path)
        path = store.resolve_model(name, progress=verbose or _stderr_is_terminal())
        loaded = load_model(
            ModelSource(path, overrides, adapter),
            None if vocab_only else settings,
            logits_all=logits_all,
            recovers=on_device_error == "recover",
        )
        self._loaded: LoadedModel | None = loaded
        self._options = options | {
            "model_path": str(path.absolute()),
            "lora_path": str(adapter.absolute()) if adapter else lora_path,
            "kv_overrides": overrides or None,
        }
        self.model_path = str(path)
        self.metadata = loaded.metadata
        self._defaults = SamplingDefaults(loaded.metadata, chosen)
        self.last_n_tokens_size = (
            self._defaults.penalty_window() if last_n_tokens_size is None else last_n_tokens_size
        )
        self.chat_format = chat_format or loaded.prompter.default_format
        self.context_params = configuring.context_params(options, loaded)
        self.model_params = configuring.model_params(options, loaded)
        self.n_threads = self.n_threads_batch = self.context_params.n_threads
        self.tokenizer_ = LlamaTokenizer(self) if tokenizer is None else tokenizer
        configuring.check_against_model(options, loaded)
        if loaded.runner:
            _logger.info("%s", summary := f"Loaded {path}\n{self.placement}")
            if verbose:
                print(summary, file=sys.stderr)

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
            arguments.path_or_name("repo_id", repo_id),
            filename,
            additional_files=additional_files,
            local_dir=local_dir,
            cache_dir=cache_dir,
            revision=revision,
            weight_format=weight_format,
            progress=bool(kwargs.get("verbose")) or _stderr_is_terminal(),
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
    ) -> Any:
        """Continues a text or a list of token ids. With `stream`, gives an iterator of chunks.

        A sampling keyword that is None takes the value in the model's file, or else the usual one.
        """
        return completing.prepare(self, arguments.given(locals())).run()

    __call__ = arguments.forwarded_to(create_completion)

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
        functions: Sequence[Json] | None = None,
        function_call: str | Json | None = None,
        tools: Sequence[Json] | None = None,
        tool_choice: str | Json | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        stream: bool = False,
        stop: Stop = None,
        seed: int | None = None,
        response_format: Json | None = None,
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
    ) -> Any:
        """Answers a conversation, formatted by the model's own chat template."""
        return chatting.prepare(self, arguments.given(locals())).run()

    def create_chat_completion_openai_v1(self, *args: Any, **kwargs: Any) -> Any:
        """As `create_chat_completion`, but gives objects of the `openai` package."""
        convert = as_openai_objects()
        return convert(self.create_chat_completion(*args, **kwargs))

    def batch(
        self,
        prompts: Iterable[str | Sequence[int] | Sequence[Json] | Json],
        *,
        return_exceptions: bool = False,
        **options: Any,
    ) -> list[Any]:
        """Answers many prompts together, each as a call of its own would, and in their order.

        A prompt is a text, token ids, a list of messages, or a dict of keywords with `prompt` or
        `messages` among them. `options` apply to all. With `return_exceptions`, a prompt that
        fails gives its exception, and the others go on.
        """
        return batches.run(Llama, self, prompts, options, raises=not return_exceptions)

    def embed(
        self,
        input: str | Sequence[str],
        normalize: bool = False,
        truncate: bool | None = None,
        return_count: bool = False,
    ) -> Any:
        """A vector for each text, or without pooling one for each of its tokens.

        A text longer than the context is read in windows, whose vectors are averaged.
        `truncate=True` cuts it instead, and `truncate=False` refuses it.
        """
        call = EmbeddingCall(self, input, truncate=truncate).run()
        return call.embeddings(normalize=normalize, return_count=return_count)

    def create_embedding(
        self, input: str | Sequence[str], model: str | None = None
    ) -> types.CreateEmbeddingResponse:
        return EmbeddingCall(self, input).run().response(model)

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        truncate: bool | None = None,
        return_count: bool = False,
    ) -> Any:
        """A reranker's score for each document, in their order. Higher is more relevant.

        A long document gets the score of its best window. `truncate` is as in `embed`.
        """
        call = RankCall(self, query, documents, truncate=truncate).run()
        return call.scores(return_count=return_count)

    def generate(
        self,
        tokens: Iterable[int],
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        temp: float | None = None,
        repeat_penalty: float | None = None,
        reset: bool = True,
        frequency_penalty: float | None = None,
        presence_penalty: float | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int | None = None,
        mirostat_tau: float | None = None,
        mirostat_eta: float | None = None,
        penalize_nl: bool = True,
        logits_processor: Processors = None,
        stopping_criteria: Criteria = None,
        grammar: LlamaGrammar | None = None,
    ) -> TokenStream:
        """Yields the ids that follow `tokens`, past end tokens too. `send(ids)` inserts more.

        Without `reset`, `tokens` carry on from those already evaluated.
        """
        options = arguments.given(locals()) | {"temperature": temp}
        request = self._request(self._model.tokenizer.checked(tokens), options)
        request.appends = not reset
        return self._runner.stream_tokens(request, self._drafter())

    def sample(
        self,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        typical_p: float | None = None,
        temp: float | None = None,
        repeat_penalty: float | None = None,
        frequency_penalty: float | None = None,
        presence_penalty: float | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int | None = None,
        mirostat_eta: float | None = None,
        mirostat_tau: float | None = None,
        penalize_nl: bool = True,
        logits_processor: Processors = None,
        grammar: LlamaGrammar | None = None,
        idx: int | None = None,
    ) -> int:
        """Chooses a token to follow those evaluated, or to follow the one at `idx`."""
        request = self._request([], arguments.given(locals()) | {"temperature": temp})
        index = None if idx is None else arguments.whole_number("idx", idx, -(2**31))
        return self._runner.sample(request, index)

    def eval(self, tokens: Iterable[int]) -> None:
        """Evaluates tokens after those already evaluated. Their logits are then in `scores`."""
        self._runner.evaluate(self._model.tokenizer.checked(tokens))

    def reset(self) -> None:
        """Forgets the evaluated tokens."""
        self.n_tokens = 0

    def set_seed(self, seed: int) -> None:
        self._seeds = Seeds(seed)

    def save_state(self) -> LlamaState:
        """The evaluated tokens, their cache and logits, and the place in the series of seeds."""
        saved = self._runner.scheduler.save_default()
        return state_of(saved, self._model.identity.digest(), self._seeds.state)

    def load_state(self, state: LlamaState) -> None:
        """A state that is damaged, or another model's, raises and changes nothing."""
        saved = sequence_of(state, self._model.identity, self._model.tokenizer)
        seeds = Seeds(state.seed)
        self._runner.restore(saved)
        self._seeds = seeds

    def set_cache(self, cache: BaseLlamaCache | None) -> None:
        """Completions start from the cached state that shares most, and store their own."""
        if not isinstance(cache, BaseLlamaCache | None):
            raise InvalidArgumentError(
                f"A cache must be a LlamaRAMCache, a LlamaDiskCache or None, not {cache!r}"
            )
        self.cache = cache

    def tokenize(self, text: bytes | str, add_bos: bool = True, special: bool = False) -> list[int]:
        """`add_bos` adds a BOS if the model expects one. `special` reads control tokens' text."""
        if self._has_own_tokenizer:
            return self._model.tokenizer.tokenize(text, add_bos=add_bos, special=special)
        data = text.encode() if isinstance(text, str) else text
        return self.tokenizer_.tokenize(data, add_bos, special)

    def detokenize(
        self, tokens: Iterable[int], prev_tokens: Sequence[int] | None = None, special: bool = False
    ) -> bytes:
        """Control tokens are left out unless `special`."""
        if self._has_own_tokenizer:
            return self._model.tokenizer.detokenize(tokens, special=special)
        earlier = None if prev_tokens is None else list(prev_tokens)
        return self.tokenizer_.detokenize(list(tokens), prev_tokens=earlier, special=special)

    def tokenizer(self) -> LlamaTokenizer:
        """The one in the model's file."""
        return LlamaTokenizer(self)

    @property
    def n_tokens(self) -> int:
        """How many tokens are evaluated. Lower it to rewind."""
        return len(self._runner.scheduler.default.tokens)

    @n_tokens.setter
    def n_tokens(self, count: int) -> None:
        length = arguments.whole_number("n_tokens", count, 0, self.n_tokens if count else 0)
        self._runner.scheduler.truncate_default(length)

    @property
    def eval_tokens(self) -> list[int]:
        return self._runner.scheduler.default.tokens.copy()

    @property
    def input_ids(self) -> TokenArray:
        return np.array(self.eval_tokens, np.intc)

    @property
    def scores(self) -> Floats:
        """Logits, `[n_tokens, n_vocab]`. Without `logits_all`, only the last are kept."""
        return self._runner.scheduler.default.scores()

    _input_ids = input_ids
    _scores = scores

    @property
    def eval_logits(self) -> list[list[float]]:
        """Those that are kept: the last token's, or with `logits_all` every token's."""
        logits: list[list[float]] = self._runner.scheduler.default.known_logits().tolist()
        return logits

    @property
    def model(self) -> ModelHandle:
        return ModelHandle(self)

    @property
    def ctx(self) -> ContextHandle:
        return ContextHandle(self)

    @property
    def placement(self) -> Placement:
        """Each device, with the layers and the memory that it really holds."""
        scheduler = self._runner.scheduler
        return scheduler.between_steps(scheduler.context.placement)

    def n_ctx(self) -> int:
        return self._runner.scheduler.context.context_length

    def n_embd(self) -> int:
        return self._runner.scheduler.context.width

    def n_vocab(self) -> int:
        return self._model.tokenizer.size

    def token_bos(self) -> int:
        return self._model.tokenizer.bos

    def token_eos(self) -> int:
        return self._model.tokenizer.eos

    def token_nl(self) -> int:
        """-1 where a newline is only white space, as in BERT."""
        return (self._model.tokenizer.tokenize(b"\n", add_bos=False, special=False) or [-1])[-1]

    def pooling_type(self) -> int:
        return self.context_params.pooling_type

    @staticmethod
    def logits_to_logprobs(logits: ArrayLike, axis: int = -1) -> Floats:
        return log_softmax(np.asarray(logits, np.float32), axis)

    @staticmethod
    def longest_token_prefix(a: Sequence[int], b: Sequence[int]) -> int:
        return common_prefix(a, b)

    def close(self) -> None:
        """Frees the model's memory and threads. Calls still running raise `StateError`."""
        if (loaded := self._loaded) and loaded.runner:
            loaded.runner.scheduler.close()
        self._loaded = None

    def __enter__(self: _LlamaT) -> _LlamaT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the keywords, and loads the file again. It holds no state or cache."""
        live = {name: getattr(self, name) for name in _LIVE_KEYWORDS}
        return self._options | live | {"seed": self._seeds.state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Llama.__init__(self, **state)

    @property
    def _model(self) -> LoadedModel:
        if (loaded := self._loaded) is None:
            raise StateError("The model is closed")
        return loaded

    @property
    def _runner(self) -> Runner:
        if (runner := self._model.runner) is None:
            raise StateError("The model was loaded with vocab_only=True, so it can only tokenize")
        return runner

    @property
    def _has_own_tokenizer(self) -> bool:
        return self._options["tokenizer"] is None

    def _tokenize_prompt(self, text: str | bytes, limit: int | None = None) -> list[int]:
        own = self._model.tokenizer
        if self._has_own_tokenizer or not text:
            return own.tokenize_prompt(text, limit=limit)
        if limit:
            own.check_fits(text, limit)
        tokens = own.checked(self.tokenize(text, add_bos=False, special=True))
        return [own.bos, *tokens] if own.adds_bos and tokens[:1] != [own.bos] else tokens

    def _drafter(self) -> Drafter | None:
        return configuring.drafter(self.draft_model, self._model.tokenizer.size)

    def _request(self, prompt: list[int], options: Mapping[str, Any]) -> Request:
        seed = self._seeds.next(options.get("seed"))
        return arguments.build_request(
            prompt,
            self._model.tokenizer,
            self._defaults.filled(options),
            seed=seed,
            penalty_window=self.last_n_tokens_size,
        )

    def _reply_job(self, request: Request) -> ReplyJob:
        return self._runner.reply_job(request, self._drafter())

    def _call(self, job: ReplyJob, responder: Responder, *, stream: bool) -> JobCall:
        model, runner, cache = self._model, self._runner, None
        if self.cache is not None:
            cache = PromptCache(
                self.cache, model.identity, model.tokenizer, runner.scheduler, self._seeds.state
            )
        return JobCall(runner, job, responder, cache, stream)


def _stderr_is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


if not TYPE_CHECKING:

    def __getattr__(name):
        """Programs import most of llama-cpp-python's top-level names from this module too."""
        package = sys.modules[__package__]
        if name in getattr(package, "__all__", ()) and not name.startswith("_"):
            return getattr(package, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
