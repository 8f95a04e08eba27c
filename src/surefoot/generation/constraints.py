"""Holds a reply to a grammar, token by token."""

import functools
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import GrammarError
from surefoot.generation.compiling import limits, run_compiler
from surefoot.generation.exiting import delays_exit
from surefoot.generation.grammar import Grammar
from surefoot.native.handles import Floats
from surefoot.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

# llguidance's mark for a token that no text matches. The byte is never part of UTF-8.
_SPECIAL = b"\xff"

# llguidance's trie has a limited depth. Shorter tokens can spell whatever a longer one does.
_LONGEST_PIECE = 255


class Constraints:
    """One per model, safe from any thread. Costs nothing until a grammar is used."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._trie: LLTokenizer | None = None
        self.suppressed = tokenizer.suppressed

    def matcher(
        self, grammar: Grammar, end_tokens: Collection[int], delivered: Iterable[int] = ()
    ) -> "Matcher":
        from llguidance import LLMatcher

        compiler = functools.partial(LLMatcher, self._shared_trie(), log_level=0, limits=limits())
        parser = run_compiler(compiler, grammar.compiled(self._find_token))
        if parser.is_error():
            raise grammar.refusal(parser.get_error())
        matcher = Matcher(parser, self._tokenizer, end_tokens)
        for token in delivered:
            matcher.accept(token)
        return matcher

    @delays_exit
    def _shared_trie(self) -> "LLTokenizer":
        from llguidance import LLTokenizer, TokenizerWrapper

        # Threads that race here each build one, which is harmless. A lock could outlive a fork.
        if self._trie is None:
            self._trie = LLTokenizer(TokenizerWrapper(_Vocabulary(self._tokenizer)))
        return self._trie

    def _find_token(self, text: str) -> int:
        tokens = self._tokenizer.tokenize(text, add_bos=False, special=True)
        if len(tokens) != 1:
            raise GrammarError(f"The grammar names the token {text}, which this model lacks")
        return tokens[0]


class Matcher:
    """One reply's place in its grammar, which sees the pieces of its tokens joined as they are."""

    def __init__(
        self, parser: "LLMatcher", tokenizer: Tokenizer, end_tokens: Collection[int]
    ) -> None:
        self._parser = parser
        self._tokenizer = tokenizer
        self._end_tokens = [token for token in end_tokens if 0 <= token < tokenizer.size]
        self._allowed: NDArray[np.uint8] | None = None

    @property
    @delays_exit
    def is_complete(self) -> bool:
        """Nothing but an end token can follow."""
        if not self._parser.is_accepting():
            return False
        allowed = self._allowed_tokens()
        return bool(np.count_nonzero(allowed) == np.count_nonzero(allowed[self._end_tokens]))

    @delays_exit
    def masked(self, logits: Floats) -> Floats:
        """A copy in which the tokens that may not come next are at minus infinity."""
        # Several times faster than np.where, and it hides no NaN from the sampler's check.
        ceiling = self._allowed_tokens().astype(np.float32)
        ceiling -= 0.5
        ceiling *= np.inf
        return np.minimum(logits, ceiling, out=ceiling)

    @delays_exit
    def accept(self, token: int) -> None:
        if token in self._end_tokens and self._parser.is_accepting():
            return
        self._allowed = None
        self._parser.consume_token(token)
        self._check()

    def _allowed_tokens(self) -> NDArray[np.uint8]:
        if self._allowed is None:
            bits = np.frombuffer(self._parser.compute_bitmask(), np.uint8)
            self._check()
            allowed = np.unpackbits(bits, count=self._tokenizer.size, bitorder="little")
            may_end = self._parser.is_accepting()
            for token in self._end_tokens:
                allowed[token] = may_end or (allowed[token] and self._is_named_ending(token))
            if not may_end and not allowed.any():
                raise GrammarError("The grammar allows no token of this model at this point")
            self._allowed = allowed
        return self._allowed

    def _is_named_ending(self, token: int) -> bool:
        """A grammar may spell out the end token that closes it."""
        if self._tokenizer.piece(token):
            return False
        trial = self._parser.deep_copy()
        return trial.consume_token(token) and trial.is_accepting()

    def _check(self) -> None:
        if self._parser.is_error():
            fault = self._parser.get_error().partition("\n")[0]
            raise GrammarError(f"The reply cannot be held to the grammar: {fault}")


class _Vocabulary:
    """A tokenizer as llguidance wants it described."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # Which tokens end a reply differs by request, so llguidance gets one that no model has.
        self.eos_token_id = tokenizer.size
        self.tokens = [*map(self._spelling, range(tokenizer.size)), _SPECIAL + b"<end of reply>"]

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.tokenize(text, add_bos=False, special=False)

    def _spelling(self, token: int) -> bytes:
        """Empty for a token that no text rule may produce."""
        text = self._tokenizer.piece(token)
        name = text or self._tokenizer.piece(token, special=True)
        if not name or _SPECIAL in name or len(name) >= _LONGEST_PIECE:
            return b""
        return text or _SPECIAL + name
