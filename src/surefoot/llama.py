"""The `Llama` class: llama-cpp-python's interface, over the layers that do the work."""

import inspect
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from surefoot import arguments, store
from surefoot.chat.prompter import Message
from surefoot.devices import with_devices
from surefoot.errors import ModelWarning, StateError
from surefoot.generation.request import LogitsProcessor, Request, StoppingCriteria, TokenArray
from surefoot.generation.runner import Runner, TokenStream
from surefoot.generation.seeds import Seeds
from surefoot.loading import LoadedModel, load_model
from surefoot.native.context import ContextSettings, Weights
from surefoot.native.handles import Floats, checked_float
from surefoot.native.placement import Placement
from surefoot.native.sampling import Sampling
from surefoot.responses import Responder, Response
from surefoot.warn import warn

_logger = logging.getLogger("surefoot")

_CONTEXT_MULTIPLE = 256
_GGML_TYPE_F16 = 1

_LlamaT = TypeVar("_LlamaT", bound="Llama")


class Llama:
    """A language model. One instance can be shared between threads."""

    def __init__(
        self,
        model_path: str | os.PathLike[str],
        *,
        device: str | None = "auto",
        on_device_error: Literal["recover", "raise"] = "recover",
        n_gpu_layers: int | None = None,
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
        last_n_tokens_size: int = 64,
        lora_base: str | None = None,
        lora_scale: float = 1.0,
        lora_path: str | None = None,
        numa: bool | int = False,
        chat_format: str | None = None,
        chat_handler: object = None,
        draft_model: object = None,
        tokenizer: object = None,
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
            n_ctx: The most tokens in a prompt and its reply, rounded up to a multiple of 256.
                0 is the model's own length, as far as memory allows.
            n_threads: By default, the physical cores that this process may use.
            seed: Makes the series of replies repeatable. By default it is random.
            logits_all: Keeps the logits of every token in `scores`, not just the last.
            use_mmap: False copies all weights, so that the file is not read again after loading.
            verbose: Prints where the model was placed.

        `docs/api.md` describes the rest.
        """
        arguments.warn_unknown(kwargs, inspect.signature(Llama).parameters)
        arguments.refuse(
            kv_overrides=kv_overrides,
            rope_scaling_type=rope_scaling_type not in (-1, None),
            pooling_type=pooling_type != -1,
            attention_type=attention_type != -1,
            yarn_ext_factor=yarn_ext_factor != -1,
            yarn_attn_factor=yarn_attn_factor != 1,
            yarn_beta_fast=yarn_beta_fast != 32,
            yarn_beta_slow=yarn_beta_slow != 1,
            yarn_orig_ctx=yarn_orig_ctx,
            embedding=embedding,
            lora_scale=lora_scale != 1,
            lora_path=lora_path,
            chat_handler=chat_handler is not None,
            tokenizer=tokenizer is not None,
            type_k=type_k not in (None, _GGML_TYPE_F16),
            type_v=type_v not in (None, _GGML_TYPE_F16),
            spm_infill=spm_infill,
            rpc_servers=kwargs.get("rpc_servers"),
        )
        arguments.ignore(
            n_batch=n_batch, n_ubatch=n_ubatch, n_threads_batch=n_threads_batch, numa=numa,
            use_mlock=use_mlock, offload_kqv=offload_kqv, flash_attn=flash_attn, no_perf=no_perf,
            op_offload=op_offload, swa_full=swa_full, lora_base=lora_base, draft_model=draft_model,
        )  # fmt: skip
        n_ctx = arguments.whole_number("n_ctx", n_ctx or 0, 0, 2**30)
        settings = ContextSettings(
            context_length=-(-n_ctx // _CONTEXT_MULTIPLE) * _CONTEXT_MULTIPLE,
            threads=max(0, arguments.whole_number("n_threads", n_threads or 0, -1, 1024)),
            weights=Weights.AUTO if use_mmap else Weights.COPY,
            rope_freq_base=checked_float("rope_freq_base", rope_freq_base or 0),
            rope_freq_scale=checked_float("rope_freq_scale", rope_freq_scale or 0),
        )
        settings = with_devices(
            settings, device=device, n_gpu_layers=n_gpu_layers, main_gpu=main_gpu,
            split_mode=split_mode, tensor_split=tensor_split,
        )  # fmt: skip
        recovers = (
            arguments.one_of("on_device_error", on_device_error, "recover", "raise") == "recover"
        )
        self.last_n_tokens_size = arguments.whole_number(
            "last_n_tokens_size", last_n_tokens_size, -1
        )
        self._seeds = Seeds(seed)
        name = arguments.path_or_name("model_path", model_path)

        path = store.resolve_model(name, progress=verbose or _stderr_is_terminal())
        loaded = load_model(
            path, None if vocab_only else settings, logits_all=logits_all, recovers=recovers
        )
        self._loaded: LoadedModel | None = loaded
        self.model_path = str(path)
        self.metadata = loaded.metadata
        self.verbose = verbose
        self.chat_format = chat_format or loaded.prompter.default_format
        self.n_batch = n_batch
        self.tensor_split = tensor_split
        self.n_threads = self.n_threads_batch = 0
        if loaded.runner:
            context = loaded.runner.scheduler.context
            self.n_threads = self.n_threads_batch = context.threads
            if n_ctx > context.trained_context_length and not (rope_freq_base or rope_freq_scale):
                warn(
                    f"n_ctx={n_ctx} is more than the {context.trained_context_length} tokens that "
                    "the model was trained on; its answers will degrade beyond that",
                    ModelWarning,
                )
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

    def create_completion(
        self,
        prompt: str | Sequence[int],
        suffix: str | None = None,
        max_tokens: int | None = None,
        temperature: float = 0.8,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        logprobs: int | None = None,
        echo: bool = False,
        stop: str | Sequence[str] | None = None,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        top_k: int = 40,
        stream: bool = False,
        seed: int | None = None,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        stopping_criteria: StoppingCriteria | None = None,
        logits_processor: LogitsProcessor | None = None,
        grammar: object = None,
        logit_bias: Mapping[int, float] | None = None,
    ) -> Response | Iterator[Response]:
        """Continues a text or a list of token ids. With `stream`, gives an iterator of chunks."""
        arguments.refuse(
            suffix=suffix,
            logprobs=logprobs is not None,
            mirostat_mode=mirostat_mode,
            grammar=grammar,
        )
        tokenizer = self._model.tokenizer
        is_text = isinstance(prompt, str | bytes)
        tokens = tokenizer.tokenize_prompt(prompt) if is_text else tokenizer.checked(prompt)  # type: ignore[arg-type]
        sampling = Sampling(
            self._seeds.next(seed), temperature, top_k, typical_p, top_p, min_p,
            repeat_penalty, frequency_penalty, presence_penalty,
        )  # fmt: skip
        request = self._request(
            tokens,
            sampling,
            max_tokens=max_tokens,
            stop=stop,
            logit_bias=logit_bias,
            logits_processor=logits_processor,
            stopping_criteria=stopping_criteria,
        )
        echoed = ""
        if echo:
            echoed = (
                prompt
                if isinstance(prompt, str)
                else self.detokenize(tokens).decode(errors="ignore")
            )
        responder = self._responder(request, model, stream=stream)
        return responder.completion_chunks(echoed) if stream else responder.completion(echoed)

    __call__ = arguments.forwarded_to(create_completion)

    def create_chat_completion(
        self,
        messages: Sequence[Message],
        functions: object = None,
        function_call: object = None,
        tools: object = None,
        tool_choice: object = None,
        temperature: float = 0.2,
        top_p: float = 0.95,
        top_k: int = 40,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        stream: bool = False,
        stop: str | Sequence[str] | None = None,
        seed: int | None = None,
        response_format: Mapping[str, object] | None = None,
        max_tokens: int | None = None,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
        repeat_penalty: float = 1.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        model: str | None = None,
        logits_processor: LogitsProcessor | None = None,
        grammar: object = None,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: bool | None = None,
        top_logprobs: int | None = None,
    ) -> Response | Iterator[Response]:
        """Answers a conversation, formatted by the model's own chat template."""
        arguments.refuse(
            functions=functions,
            function_call=function_call not in (None, "none", "auto"),
            tools=tools,
            tool_choice=tool_choice not in (None, "none", "auto"),
            response_format=response_format not in (None, {"type": "text"}),
            mirostat_mode=mirostat_mode,
            grammar=grammar,
            logprobs=logprobs,
            top_logprobs=top_logprobs,
        )
        sampling = Sampling(
            self._seeds.next(seed), temperature, top_k, typical_p, top_p, min_p,
            repeat_penalty, frequency_penalty, presence_penalty,
        )  # fmt: skip
        request = self._request(
            self._model.prompter.prompt(messages, self.chat_format),
            sampling,
            max_tokens=max_tokens,
            stop=stop,
            logit_bias=logit_bias,
            logits_processor=logits_processor,
        )
        request.stop += self._model.prompter.stop_strings(self.chat_format)
        responder = self._responder(request, model, stream=stream)
        return responder.chat_chunks() if stream else responder.chat_completion()

    def generate(
        self,
        tokens: Iterable[int],
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        typical_p: float = 1.0,
        temp: float = 0.8,
        repeat_penalty: float = 1.0,
        reset: bool = True,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        tfs_z: float = 1.0,
        mirostat_mode: int = 0,
        mirostat_tau: float = 5.0,
        mirostat_eta: float = 0.1,
        penalize_nl: bool = True,
        logits_processor: LogitsProcessor | None = None,
        stopping_criteria: StoppingCriteria | None = None,
        grammar: object = None,
    ) -> TokenStream:
        """Yields the ids that follow `tokens`, past end tokens too. `send(ids)` inserts more.

        Without `reset`, `tokens` carry on from those already evaluated.
        """
        arguments.refuse(mirostat_mode=mirostat_mode, grammar=grammar)
        sampling = Sampling(
            self._seeds.next(), temp, top_k, typical_p, top_p, min_p,
            repeat_penalty, frequency_penalty, presence_penalty,
        )  # fmt: skip
        request = self._request(
            self._model.tokenizer.checked(tokens),
            sampling,
            logits_processor=logits_processor,
            stopping_criteria=stopping_criteria,
        )
        request.appends = not reset
        return self._runner.stream_tokens(request)

    def eval(self, tokens: Iterable[int]) -> None:
        """Evaluates tokens after those already evaluated. Their logits are then in `scores`."""
        self._runner.evaluate(self._model.tokenizer.checked(tokens))

    def reset(self) -> None:
        """Forgets the evaluated tokens."""
        self.n_tokens = 0

    def set_seed(self, seed: int) -> None:
        self._seeds = Seeds(seed)

    def tokenize(self, text: bytes | str, add_bos: bool = True, special: bool = False) -> list[int]:
        """`add_bos` adds a BOS if the model expects one. `special` reads control tokens' text."""
        return self._model.tokenizer.tokenize(text, add_bos=add_bos, special=special)

    def detokenize(
        self, tokens: Iterable[int], prev_tokens: Sequence[int] | None = None, special: bool = False
    ) -> bytes:
        """Control tokens are left out unless `special`. `prev_tokens` changes nothing."""
        return self._model.tokenizer.detokenize(tokens, special=special)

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
        return self.tokenize(b"\n", add_bos=False)[-1]

    def close(self) -> None:
        """Frees the model's memory and threads. Calls still running raise `StateError`."""
        if (loaded := self._loaded) and loaded.runner:
            loaded.runner.scheduler.close()
        self._loaded = None

    def __enter__(self: _LlamaT) -> _LlamaT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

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

    def _request(self, prompt: list[int], sampling: Sampling, **options: Any) -> Request:
        return arguments.build_request(
            prompt,
            self._model.tokenizer,
            sampling,
            penalty_window=self.last_n_tokens_size,
            **options,
        )

    def _responder(self, request: Request, model: str | None, *, stream: bool) -> Responder:
        job = self._runner.text_job(request)
        text = self._runner.stream_text(job) if stream else self._runner.whole_text(job)
        return Responder(job, text, model or self.model_path)


def _stderr_is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()
