"""A vocabulary as its readers hand it over."""

import json
from dataclasses import dataclass

from gguf import TokenType

from surefoot.convert.documents import Document
from surefoot.convert.layout import Metadata
from surefoot.errors import UnsupportedModelError

SPACE_MARK = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's spelling of a space.
STOCK_SCORE = -1000.0  # What llama.cpp's converter gives a token that has none.
# Far beyond any real vocabulary, and it keeps a damaged config from sizing a huge table.
MOST_TOKENS = 1 << 22


@dataclass(frozen=True)
class Token:
    text: str
    kind: TokenType = TokenType.NORMAL
    score: float = 0.0
    strips_left: bool = False
    strips_right: bool = False


@dataclass(frozen=True)
class Vocabulary:
    tokens: dict[int, Token]
    metadata: Metadata  # Keys lack the `tokenizer.ggml.` prefix.
    adds_bos: bool = True  # Where no file says.

    @property
    def kind(self) -> str:
        return str(self.metadata["model"])

    @property
    def has_scores(self) -> bool:
        return self.kind in ("llama", "gemma4", "t5")


def sentencepiece_vocabulary(tokens: dict[int, Token], *, adds_space: bool) -> Vocabulary:
    return Vocabulary(tokens, {"model": "llama", "pre": "default", "add_space_prefix": adds_space})


def unsupported(source: Document, part: str, found: object) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{source.origin} has an unsupported {part}, so text would be tokenized wrongly: "
        f"{json.dumps(found)[:300]}"
    )
