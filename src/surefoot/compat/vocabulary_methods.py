"""The part of `Llama` that tokenizes, and describes the vocabulary."""

import abc
from collections.abc import Iterable, Sequence

from surefoot.llama_tokenizer import BaseLlamaTokenizer
from surefoot.model.model import Model


class VocabularyMethods:
    tokenizer_: BaseLlamaTokenizer
    _has_own_tokenizer: bool

    @property
    @abc.abstractmethod
    def core_model(self) -> Model: ...

    def tokenize(self, text: bytes | str, add_bos: bool = True, special: bool = False) -> list[int]:
        """`add_bos` adds a BOS if the model expects one. `special` reads control tokens' text."""
        if self._has_own_tokenizer:
            return self.core_model.tokenizer.tokenize(text, add_bos=add_bos, special=special)
        data = text.encode() if isinstance(text, str) else text
        return self.tokenizer_.tokenize(data, add_bos, special)

    def detokenize(
        self, tokens: Iterable[int], prev_tokens: Sequence[int] | None = None, special: bool = False
    ) -> bytes:
        """Control tokens are left out unless `special`."""
        if self._has_own_tokenizer:
            return self.core_model.tokenizer.detokenize(tokens, special=special)
        earlier = None if prev_tokens is None else list(prev_tokens)
        return self.tokenizer_.detokenize(list(tokens), prev_tokens=earlier, special=special)

    def n_vocab(self) -> int:
        return self.core_model.tokenizer.size

    def token_bos(self) -> int:
        return self.core_model.tokenizer.bos

    def token_eos(self) -> int:
        return self.core_model.tokenizer.eos

    def token_nl(self) -> int:
        """-1 where a newline is only white space, as in BERT."""
        return (self.core_model.tokenizer.tokenize(b"\n", add_bos=False, special=False) or [-1])[-1]
