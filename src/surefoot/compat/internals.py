"""What `Llama._model` and `Llama._ctx` give. It is also `llama_cpp._internals`."""

import typing
from collections.abc import Iterable
from dataclasses import dataclass

from surefoot.compat import decoding_calls, vocabulary_calls
from surefoot.compat.facade import Facade
from surefoot.compat.handles import ContextHandle, ModelHandle
from surefoot.compat.spelling import stored_text
from surefoot.errors import UnsupportedFeatureError
from surefoot.native.c_values import FloatPointer, integer
from surefoot.native.model_file import TensorInfo
from surefoot.store.opening import open_model_file

_NO_TOKEN = -1


def _missing(owner: str, name: str) -> AttributeError:
    return AttributeError(
        f"{owner} has no attribute {name!r}: Surefoot has an engine of its own, and offers only "
        "the commonest of llama-cpp-python's private names. docs/migrating.md lists them"
    )


@dataclass(frozen=True)
class _View:
    llm: Facade

    def close(self) -> None:
        self.llm.close()

    if not typing.TYPE_CHECKING:

        def __getattr__(self, name):
            raise _missing(type(self).__name__, name)


class LlamaModel(_View):
    @property
    def model(self) -> ModelHandle:
        return ModelHandle(self.llm)

    @property
    def vocab(self) -> vocabulary_calls.llama_vocab_p:
        return vocabulary_calls.llama_model_get_vocab(self.model)

    @property
    def path_model(self) -> str:
        return self.llm.model_path

    def metadata(self) -> dict[str, str]:
        return dict(self.llm.core_model.metadata)

    def desc(self) -> str:
        """The architecture, and any size that the file states."""
        metadata = self.llm.core_model.metadata
        words = (metadata.get(f"general.{key}") for key in ("architecture", "size_label"))
        return " ".join(filter(None, words))

    def size(self) -> int:
        return sum(each.bytes for each in self._tensors())

    def n_params(self) -> int:
        return sum(each.size for each in self._tensors())

    def n_vocab(self) -> int:
        return self.llm.core_model.tokenizer.size

    def n_ctx_train(self) -> int:
        return self._setting("context_length")

    def n_embd(self) -> int:
        return self._setting("embedding_length")

    def token_get_text(self, token: int) -> str:
        return stored_text(self.llm.core_model, integer(token))

    def token_get_attr(self, token: int) -> int:
        return vocabulary_calls.llama_vocab_get_attr(self.vocab, token)

    def token_to_piece(self, token: int, special: bool = False) -> bytes:
        tokenizer = self.llm.core_model.tokenizer
        return tokenizer.piece(*tokenizer.checked([token]), special=special)

    def tokenize(self, text: bytes, add_bos: bool, special: bool) -> list[int]:
        return self.llm.core_model.tokenizer.tokenize(text, add_bos=add_bos, special=special)

    def detokenize(self, tokens: Iterable[int], special: bool = False) -> bytes:
        return self.llm.core_model.tokenizer.detokenize(tokens, special=special)

    def add_bos_token(self) -> bool:
        return self.llm.core_model.tokenizer.adds_bos

    def add_eos_token(self) -> bool:
        return self.llm.core_model.tokenizer.adds_eos

    def token_bos(self) -> int:
        return self.llm.core_model.tokenizer.bos

    def token_eos(self) -> int:
        return self.llm.core_model.tokenizer.eos

    def token_nl(self) -> int:
        return self.llm.token_nl()

    def token_eot(self) -> int:
        """The one that the file names, or else the usual end of a turn that it has."""
        core = self.llm.core_model
        if (named := core.metadata.get("tokenizer.ggml.eot_token_id", "")).isdecimal():
            return int(named)
        usual = (b"<|eot_id|>", b"<|im_end|>", b"<|end|>", b"<end_of_turn>", b"<|endoftext|>")
        return next(filter(None, map(core.tokenizer.special_tokens.get, usual)), _NO_TOKEN)

    def _tensors(self) -> list[TensorInfo]:
        with open_model_file(self.llm.core_model.path) as file:
            return file.tensors()

    def _setting(self, key: str) -> int:
        metadata = self.llm.core_model.metadata
        return int(metadata.get(f"{metadata.get('general.architecture')}.{key}", 0))


class LlamaContext(_View):
    """Of the one sequence that `Llama.eval` extends. Removing tokens lowers `n_tokens` too."""

    @property
    def ctx(self) -> ContextHandle:
        return ContextHandle(self.llm)

    memory = ctx

    @property
    def model(self) -> LlamaModel:
        return LlamaModel(self.llm)

    def n_ctx(self) -> int:
        return self.llm.context_params.n_ctx

    def pooling_type(self) -> int:
        return self.llm.context_params.pooling_type

    def kv_cache_clear(self) -> None:
        decoding_calls.llama_memory_clear(self.ctx, True)

    def kv_cache_seq_rm(self, seq_id: int, p0: int, p1: int) -> bool:
        """It raises where the C function gives False, since few callers look."""
        if not decoding_calls.llama_memory_seq_rm(self.ctx, seq_id, p0, p1):
            raise UnsupportedFeatureError(
                "Only the end of the sequence can be removed: pass p1=-1, and evaluate the tokens "
                "after the gap again"
            )
        return True

    def get_logits(self) -> FloatPointer:
        if self.llm.context_params.logits_all:
            raise UnsupportedFeatureError("With logits_all, read each token's logits in `scores`")
        return self.get_logits_ith(-1)

    def get_logits_ith(self, i: int) -> FloatPointer:
        return decoding_calls.llama_get_logits_ith(self.ctx, i)


if not typing.TYPE_CHECKING:

    def __getattr__(name):
        raise _missing("llama_cpp._internals", name)
