"""A model's tokenizer: special tokens and word splitting here, merging in the engine."""

import functools
import operator
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from surefoot.errors import ContextOverflowError, InvalidArgumentError
from surefoot.native.model_file import ModelFile
from surefoot.native.vocabulary import TokenType, Vocabulary
from surefoot.text.alternatives import any_of
from surefoot.text.cutting import PART_SIZE
from surefoot.text.encoders import make_encoder, too_many_tokens
from surefoot.text.nfc import to_nfc
from surefoot.text.roles import HIDDEN_TYPES, Roles
from surefoot.text.settings import NO_TOKEN, SENTENCEPIECE, Settings
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.lazy import lazy_property

__all__ = ["NO_TOKEN", "Tokenizer", "to_bytes"]

# Unicode's. Python's own also has four control characters.
_WHITESPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


class Tokenizer:
    def __init__(self, file: ModelFile) -> None:
        self._vocabulary = Vocabulary(file)
        self.size = self._vocabulary.size
        settings = Settings(file, self._vocabulary)

        self._roles = roles = Roles(settings, self._vocabulary)
        self.bos, self.eos = roles.bos, roles.eos
        self.adds_bos, self.adds_eos = roles.adds_bos, roles.adds_eos
        self.pair_separator = roles.pair_separator  # Between two texts that are read as one.
        self.end_tokens = roles.ends
        self.suppressed = sorted(settings.tokens("suppress", "tokens"))  # Never to be sampled.
        self.special_tokens = roles.special  # The control and user-defined ones, by their text.

        self._nfc = settings.nfc
        self._starts_with_space = settings.starts_with_space
        # The other kinds get theirs in the engine.
        self._puts_space = settings.starts_with_space and settings.kind == SENTENCEPIECE
        self._spaces_only_the_start = settings.spaces_only_the_start
        self._encoder = make_encoder(self._vocabulary, settings)
        self._encode = self._encoder.encode

    def tokenize(
        self,
        text: bytes | str,
        *,
        add_bos: bool,
        special: bool,
        literal: Collection[int] = (),
        limit: int | None = None,
        is_first: bool = True,
    ) -> list[int]:
        """`add_bos` adds whichever of BOS and EOS the model expects. `special` lets text spell
        control tokens. No control or user-defined token starts at a byte offset in `literal`.
        Unless it `is_first`, the text is read as it would be after a special token.

        A long text raises ContextOverflowError as soon as it is known to have more tokens than
        `limit`. A short one is returned whole, so that the caller can say how many it has.
        """
        splitter = self._special_splitter if special else self._added_splitter
        data = text if type(text) is bytes else to_bytes(text)
        tokens: list[int]
        if len(data) > PART_SIZE:
            tokens = []
            for run in self._runs(data, splitter, literal, limit, is_first):
                tokens += run
                if limit is not None and len(tokens) > limit:
                    raise too_many_tokens(len(tokens), limit)
        elif literal or splitter.search(data):
            tokens = list(chain.from_iterable(self._runs(data, splitter, literal, None, is_first)))
        else:
            tokens = self._encode(self._prepared(data, is_first=is_first)) if data else []
        if add_bos and self.adds_bos:
            tokens.insert(0, self.bos)
        if add_bos and self.adds_eos:
            tokens.append(self.eos)
        return tokens

    def stream(self, text: bytes | str, *, add_bos: bool, special: bool) -> Iterator[int]:
        """The same tokens, made as they are read, so that a text of any length takes little
        memory."""
        splitter = self._special_splitter if special else self._added_splitter
        return chain(
            [self.bos] * (add_bos and self.adds_bos),
            chain.from_iterable(self._runs(to_bytes(text), splitter, (), None)),
            [self.eos] * (add_bos and self.adds_eos),
        )

    def tokenize_prompt(self, text: bytes | str, *, limit: int | None = None) -> list[int]:
        """With exactly one BOS where the model expects one, whether or not the text spells it."""
        return self.with_bos(self.tokenize(text, add_bos=False, special=True, limit=limit))

    def continuation(self, text: bytes | str, *, limit: int | None = None) -> list[int]:
        """Of plain text that follows other tokens. It lacks the space that SentencePiece puts in
        front, which a line break takes instead."""
        plain = functools.partial(self.tokenize, add_bos=False, special=False)
        tokens, line_break = plain(text, limit=limit), plain(b"\n")
        if self.detokenize(line_break) == b"\n":
            return tokens
        both = plain(b"\n" + to_bytes(text))
        return both[len(line_break) :] if both[: len(line_break)] == line_break else tokens

    def with_bos(self, tokens: list[int]) -> list[int]:
        wants_bos = self.adds_bos or (not tokens and self.bos != NO_TOKEN)
        return [self.bos, *tokens] if wants_bos and tokens[:1] != [self.bos] else tokens

    def check_fits(self, text: bytes | str, limit: int) -> None:
        """Refuses a long text that is to become part of a prompt, before any work is spent on that.
        Its tokens may differ there, so it must have more than twice the `limit`."""
        if len(data := to_bytes(text).strip()) > PART_SIZE:
            try:
                self.tokenize(data, add_bos=False, special=True, limit=2 * limit)
            except ContextOverflowError:
                raise too_many_tokens(2 * limit, limit) from None

    def piece(self, token: int, *, special: bool = False) -> bytes:
        """Control tokens have no text unless `special`."""
        kind = self._vocabulary.types[token]
        if kind == TokenType.UNUSED or (kind in HIDDEN_TYPES and not special):
            return b""
        return self._vocabulary.piece(token)

    def detokenize(self, tokens: Iterable[int], *, special: bool = False) -> bytes:
        ids = self.checked(tokens)
        text = b"".join(self.piece(token, special=special) for token in ids)
        # After a BOS, the space is the one that tokenizing put in front.
        return (
            text.removeprefix(b" ") if self._starts_with_space and ids[:1] == [self.bos] else text
        )

    def checked(self, tokens: Iterable[int]) -> list[int]:
        """The ids as a new list of plain ints, all in range."""
        if isinstance(tokens, str | bytes | bytearray):
            raise InvalidArgumentError("Token ids must be a list of integers: tokenize text first")
        try:
            ids = list(map(operator.index, tokens))
        except TypeError as error:
            reraise_interrupt()
            raise InvalidArgumentError(f"Token ids must be a list of integers: {error}") from None
        for token in (min(ids), max(ids)) if ids else ():
            if not 0 <= token < self.size:
                raise InvalidArgumentError(
                    f"Token id {token} is out of range: the vocabulary has {self.size} tokens"
                )
        return ids

    def _runs(
        self,
        data: bytes,
        splitter: re.Pattern[bytes],
        literal: Collection[int],
        limit: int | None,
        is_first: bool = True,
    ) -> Iterator[list[int]]:
        before = NO_TOKEN
        for text, name in _stretches(splitter, data, literal):
            after = self.special_tokens.get(name, NO_TOKEN)
            if before in self._roles.strips_right:
                text = to_bytes(_to_str(text).lstrip(_WHITESPACE))
            if after in self._roles.strips_left:
                text = to_bytes(_to_str(text).rstrip(_WHITESPACE))
            if text:
                text = self._prepared(text, is_first=is_first and before == NO_TOKEN)
                is_long = len(text) > PART_SIZE
                runs = self._encoder.runs(text, limit) if is_long else [self._encode(text)]
                yield from map(self._spell_out, runs) if literal else runs
            if name:
                yield [before := after]

    def _prepared(self, text: bytes, *, is_first: bool) -> bytes:
        """A stretch between special tokens, as the encoder takes it."""
        if self._nfc:
            text = to_nfc(text)
        wants_space = self._puts_space and (is_first or not self._spaces_only_the_start)
        return b" " + text if wants_space else text

    def _spell_out(self, merged: list[int]) -> list[int]:
        """Merging can arrive at a user-defined token too, which is then taken apart again."""
        tokens = []
        for token in merged:
            piece = self._vocabulary.piece(token)
            is_unknown = self._vocabulary.types[token] == TokenType.UNKNOWN
            if self.special_tokens.get(piece) == token and not is_unknown and not piece.isspace():
                sizes = [len(to_bytes(character)) for character in _to_str(piece)]
                tokens += self._vocabulary.encode(piece, sizes)
            else:
                tokens.append(token)
        return tokens

    @lazy_property
    def _added_splitter(self) -> re.Pattern[bytes]:
        return _splitter(self._roles.added)

    @lazy_property
    def _special_splitter(self) -> re.Pattern[bytes]:
        return _splitter(self.special_tokens)


def _splitter(texts: Iterable[bytes]) -> re.Pattern[bytes]:
    """Finds any of the texts, the longest first."""
    return re.compile(any_of(text.decode("latin-1") for text in texts).encode("latin-1"))


def _stretches(
    splitter: re.Pattern[bytes], text: bytes, literal: Collection[int]
) -> Iterator[tuple[bytes, bytes]]:
    """Each stretch of plain text, and the special token's text that follows any but the last. It
    passes over the matches that start at a `literal` offset."""
    start = position = 0
    while match := splitter.search(text, position):
        if match.start() in literal:
            position = match.start() + 1
        else:
            yield text[start : match.start()], match[0]
            start = position = match.end()
    yield text[start:], b""


def _to_str(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def to_bytes(text: bytes | str) -> bytes:
    if isinstance(text, bytes | bytearray | memoryview):
        return bytes(text)
    if not isinstance(text, str):
        raise InvalidArgumentError(f"Text must be str or bytes, not {type(text).__name__}")
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"The text is not valid Unicode: {error}") from None
