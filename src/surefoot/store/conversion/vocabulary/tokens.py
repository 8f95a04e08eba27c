"""A vocabulary as its readers hand it over."""

from dataclasses import dataclass

from gguf import TokenType

from surefoot.store.conversion.layout import Metadata

SPACE_MARK = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's spelling of a space.


@dataclass(frozen=True)
class Token:
    text: str
    kind: TokenType = TokenType.NORMAL
    score: float = 0.0


@dataclass(frozen=True)
class Vocabulary:
    tokens: dict[int, Token]
    metadata: Metadata  # Keys lack the `tokenizer.ggml.` prefix.

    @property
    def is_sentencepiece(self) -> bool:
        return self.metadata["model"] == "llama"

    @property
    def is_wordpiece(self) -> bool:
        return self.metadata["model"] == "bert"
