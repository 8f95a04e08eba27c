"""Holds a reply to a grammar, token by token."""

import functools
import time
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import GrammarError
from surefoot.grammar.compiling import limits, run_compiler
from surefoot.grammar.exiting import delays_exit
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.repeated_keys import KeyEndings, Place
from surefoot.native.handles import Floats
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import reraise_interrupt

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

# llguidance's mark for a token that no text matches. The byte is never part of UTF-8.
_SPECIAL = b"\xff"

# llguidance's trie has a limited depth. Shorter tokens can spell whatever a longer one does.
_LONGEST_PIECE = 255

# Of CPU time for one token's mask, while every other reply waits. An ambiguous grammar gets slower
# as its reply grows, by work that llguidance does not count.
_MOST_SECONDS = 2

# More tokens than this do not all spell one text.
_MOST_SPELLINGS = 32

_NOT_JSON = "\n~"  # Within a string or outside one.


class Constraints:
    """One per model, safe from any thread. Costs nothing until a grammar is used."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._index: tuple[LLTokenizer, KeyEndings] | None = None
        # An agent's turns, and a request's choices, have one grammar. Copies share its memory.
        self._compiled = functools.lru_cache(maxsize=2)(self._compile)
        self.suppressed = tokenizer.suppressed

    def matcher(
        self, grammar: Grammar, end_tokens: Collection[int], delivered: Iterable[int] = ()
    ) -> "Matcher":
        trie, key_endings = self._shared_index()
        parser = delays_exit(self._compiled(grammar).deep_copy)()
        free_keys = key_endings if grammar.has_free_keys else None
        matcher = Matcher(parser, trie, self._tokenizer, end_tokens, free_keys, Place(grammar.sets))
        for token in delivered:
            matcher.accept(token)
        return matcher

    def _compile(self, grammar: Grammar) -> "LLMatcher":
        from llguidance import LLMatcher

        source, (trie, _) = grammar.compiled(self._find_token), self._shared_index()
        make = functools.partial(LLMatcher, trie, log_level=0, limits=limits(source))
        parser = run_compiler(make, source)
        if parser.is_error():
            raise grammar.refusal(parser.get_error())
        return parser

    @delays_exit
    def _shared_index(self) -> tuple["LLTokenizer", KeyEndings]:
        from llguidance import LLTokenizer, TokenizerWrapper

        # Threads that race here each build one, which is harmless. A lock could outlive a fork.
        if self._index is None:
            vocabulary = _Vocabulary(self._tokenizer)
            self._index = LLTokenizer(TokenizerWrapper(vocabulary)), KeyEndings(vocabulary.tokens)
        return self._index

    def _find_token(self, text: str) -> int:
        tokens = self._tokenizer.tokenize(text, add_bos=False, special=True)
        if len(tokens) != 1:
            raise GrammarError(f"The grammar names the token {text}, which this model lacks")
        return tokens[0]


class Matcher:
    """One reply's place in its grammar, which sees the pieces of its tokens joined as they are."""

    def __init__(
        self,
        parser: "LLMatcher",
        trie: "LLTokenizer",
        tokenizer: Tokenizer,
        end_tokens: Collection[int],
        key_endings: KeyEndings | None,
        place: Place,
    ) -> None:
        self._key_endings = key_endings
        self._place = place
        self._parser, self._trie = parser, trie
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
    def after(self, parts: Iterable[str | int]) -> "Matcher | None":
        """Of one that has read nothing: a copy that has read these, if the grammar allows them."""
        tokens: list[int] = []
        for part in parts:
            tokens += self._trie.greedy_tokenize(part) if isinstance(part, str) else [part]
        if self._parser.validate_tokens(tokens) < len(tokens):
            return None
        parser = self._parser.deep_copy()
        matcher = Matcher(
            parser, self._trie, self._tokenizer, self._end_tokens, self._key_endings, self._place
        )
        for token in tokens:
            matcher.accept(token)
        return matcher

    @delays_exit
    def check_mask(self) -> None:
        """Raises now what `masked` would."""
        self._allowed_tokens()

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
        if self._key_endings:
            self._place = self._place.after(self._tokenizer.piece(token))

    @delays_exit
    def forced_tokens(self, most: int) -> list[int]:
        """The longest tokens that spell the next text, as far as the grammar allows no other."""
        try:
            allowed = self._allowed_tokens()
        except GrammarError:  # The reply may stop before it needs that mask.
            reraise_interrupt()
            return []
        tokens: list[int] = []
        trial = None
        while len(tokens) < most and (token := self._forced_token(allowed)) is not None:
            tokens.append(token)
            trial = trial or self._parser.deep_copy()
            if not trial.consume_token(token):
                break
            allowed = self._unpacked(trial.compute_bitmask())
        return tokens

    def _forced_token(self, allowed: NDArray[np.uint8]) -> int | None:
        """The longest that begins, or begins with, each of the others."""
        if np.count_nonzero(allowed) > _MOST_SPELLINGS:
            return None
        choices = np.flatnonzero(allowed.view(bool)).tolist()
        pieces = {self._tokenizer.piece(token, special=True): token for token in choices}
        for piece in sorted(pieces, key=len, reverse=True):
            if all(piece.startswith(other) or other.startswith(piece) for other in pieces):
                return None if pieces[piece] in self._end_tokens else pieces[piece]
        return None

    def _unpacked(self, bitmask: bytes) -> NDArray[np.uint8]:
        bits = np.frombuffer(bitmask, np.uint8)
        return np.unpackbits(bits, count=self._tokenizer.size, bitorder="little")

    def _allowed_tokens(self) -> NDArray[np.uint8]:
        if self._allowed is None:
            started = time.thread_time()
            bitmask = self._parser.compute_bitmask()
            self._check()
            if time.thread_time() - started > _MOST_SECONDS:
                raise GrammarError(
                    f"The grammar takes over {_MOST_SECONDS} seconds for one token: rewrite it so "
                    "that a text can be read in fewer ways"
                )
            allowed = self._unpacked(bitmask)
            may_end = self._parser.is_accepting()
            for token in self._end_tokens:
                allowed[token] = may_end or (allowed[token] and self._is_named_ending(token))
            if not may_end and not allowed.any():
                raise GrammarError("The grammar allows no token of this model at this point")
            if self._key_endings:
                self._ban_repeated_keys(allowed, self._key_endings.repeating(self._place))
            self._allowed = allowed
        return self._allowed

    def _ban_repeated_keys(self, allowed: NDArray[np.uint8], repeating: list[int]) -> None:
        """Unless nothing else can follow, or this is prose that only looks like JSON."""
        banned = [token for token in repeating if allowed[token]]
        if banned and len(set(banned)) < np.count_nonzero(allowed):
            trial = [banned[0], *self._tokenizer.tokenize(_NOT_JSON, add_bos=False, special=False)]
            if self._parser.validate_tokens(trial) < len(trial):
                allowed[banned] = 0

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
