"""Tokenizers as objects of their own, under llama-cpp-python's names."""

import abc
import importlib
import os
from collections.abc import Sequence
from typing import Any, Protocol

from surefoot import store
from surefoot.model.loading import LoadedModel
from surefoot.model.options.load import LoadOptions
from surefoot.util.checks import path_or_name

__all__ = ["BaseLlamaTokenizer", "LlamaHFTokenizer", "LlamaTokenizer"]

_UNFINISHED_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class BaseLlamaTokenizer(abc.ABC):
    """What `Llama(tokenizer=...)` takes."""

    @abc.abstractmethod
    def tokenize(self, text: bytes, add_bos: bool = True, special: bool = True) -> list[int]:
        """`add_bos` adds a BOS if the model expects one. `special` reads control tokens' text."""

    @abc.abstractmethod
    def detokenize(
        self, tokens: list[int], prev_tokens: list[int] | None = None, special: bool = False
    ) -> bytes:
        """The text that `tokens` add after `prev_tokens`, with control tokens only if `special`."""


class _Llama(Protocol):
    @property
    def core_model(self) -> LoadedModel: ...


class LlamaTokenizer(BaseLlamaTokenizer):
    """The tokenizer in a model's file. It does not keep the weights in memory."""

    def __init__(self, llama: _Llama | LoadedModel) -> None:
        model = llama if isinstance(llama, LoadedModel) else llama.core_model
        self._tokenizer, self._path = model.tokenizer, str(model.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_ggml_file, (self._path,)

    @classmethod
    def from_ggml_file(cls, path: str | os.PathLike[str]) -> "LlamaTokenizer":
        found = store.resolve_model(path_or_name("path", path), progress=False)
        return cls(LoadedModel(found, LoadOptions(), vocab_only=True))

    def tokenize(self, text: bytes | str, add_bos: bool = True, special: bool = True) -> list[int]:
        return self._tokenizer.tokenize(text, add_bos=add_bos, special=special)

    def detokenize(
        self, tokens: Sequence[int], prev_tokens: Sequence[int] | None = None, special: bool = False
    ) -> bytes:
        return self._tokenizer.detokenize(tokens, special=special)

    def encode(self, text: str, add_bos: bool = True, special: bool = True) -> list[int]:
        return self.tokenize(text, add_bos, special)

    def decode(self, tokens: Sequence[int]) -> str:
        return self.detokenize(tokens).decode(errors="ignore")


class LlamaHFTokenizer(BaseLlamaTokenizer):
    """A tokenizer of the `transformers` package."""

    def __init__(self, hf_tokenizer: Any) -> None:
        self.hf_tokenizer = hf_tokenizer

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str) -> "LlamaHFTokenizer":
        try:
            transformers = importlib.import_module("transformers")
        except ImportError as error:
            raise ImportError("LlamaHFTokenizer needs `pip install transformers`") from error
        return cls(transformers.AutoTokenizer.from_pretrained(pretrained_model_name_or_path))

    def tokenize(self, text: bytes | str, add_bos: bool = True, special: bool = True) -> list[int]:
        string = text if isinstance(text, str) else text.decode(errors="ignore")
        return list(
            self.hf_tokenizer.encode(
                string, add_special_tokens=add_bos, split_special_tokens=not special
            )
        )

    def detokenize(
        self, tokens: Sequence[int], prev_tokens: Sequence[int] | None = None, special: bool = False
    ) -> bytes:
        """With `prev_tokens`, a character that spans tokens comes with the last of them."""
        if prev_tokens is None:
            return self._text(tokens, special).encode()
        before, after = (
            self._text(ids, special).rstrip(_UNFINISHED_CHARACTER)
            for ids in (prev_tokens, [*prev_tokens, *tokens])
        )
        return after[len(before) :].encode()

    def _text(self, tokens: Sequence[int], special: bool) -> str:
        return str(self.hf_tokenizer.decode(list(tokens), skip_special_tokens=not special))
