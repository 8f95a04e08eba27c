"""A model's tokenizer: special tokens and word splitting here, merging in the engine."""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping

from surefoot.errors import InvalidArgumentError
from surefoot.lazy import lazy_property
from surefoot.native.model_file import ModelFile
from surefoot.native.vocabulary import TokenType, Vocabulary
from surefoot.text.alternatives import any_of
from surefoot.text.pretokenizers import PreTokenizer
from surefoot.text.roles import HIDDEN_TYPES, Roles
from surefoot.text.settings import NO_TOKEN, SENTENCEPIECE, UNIGRAM, WORDPIECE, Settings
from surefoot.text.wordpiece import BertNormalizer
from surefoot.text.words import PatternSplitter

__all__ = ["NO_TOKEN", "Tokenizer"]

Encode = Callable[[bytes], list[int]]

# Unicode's. Python's own also has four control characters.
_WHITESPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


class Tokenizer:
    def __init__(self, file: ModelFile) -> None:
        self._vocabulary = Vocabulary(file)
        self.size = self._vocabulary.size
        settings = Settings(file, self.size)
        pre = settings.pre_tokenizer()

        self._roles = roles = Roles(settings, self._vocabulary, adds_bos=pre.adds_bos)
        self.bos, self.eos = roles.bos, roles.eos
        self.adds_bos, self.adds_eos = roles.adds_bos, roles.adds_eos
        self.pair_separator = roles.pair_separator  # Between two texts that are read as one.
        self.end_tokens = roles.ends
        self.suppressed = sorted(settings.tokens("suppress", "tokens"))  # Never to be sampled.
        self._special = roles.special

        self._starts_with_space = _starts_with_space(settings)
        self._encode = self._encoder(settings, pre)

    @property
    def special_tokens(self) -> Mapping[bytes, int]:
        """The control and user-defined tokens, by their text."""
        return self._special

    def tokenize(
        self, text: bytes | str, *, add_bos: bool, special: bool, literal: Collection[int] = ()
    ) -> list[int]:
        """`add_bos` adds whichever of BOS and EOS the model expects. `special` lets text spell
        control tokens. No control or user-defined token starts at a byte offset in `literal`."""
        splitter = self._special_splitter if special else self._added_splitter
        data = text if type(text) is bytes else _to_bytes(text)
        if literal:
            tokens = self._encode_parts(_split_around(splitter, data, literal), self._spell_out)
        elif splitter.search(data):
            tokens = self._encode_parts(splitter.split(data), self._encode)
        else:
            tokens = self._encode(data) if data else []
        if add_bos and self.adds_bos:
            tokens.insert(0, self.bos)
        if add_bos and self.adds_eos:
            tokens.append(self.eos)
        return tokens

    def tokenize_prompt(self, text: bytes | str) -> list[int]:
        """With exactly one BOS where the model expects one, whether or not the text spells it."""
        tokens = self.tokenize(text, add_bos=False, special=True)
        wants_bos = self.adds_bos or (not tokens and self.bos != NO_TOKEN)
        return [self.bos, *tokens] if wants_bos and tokens[:1] != [self.bos] else tokens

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
            raise InvalidArgumentError(f"Token ids must be a list of integers: {error}") from None
        for token in (min(ids), max(ids)) if ids else ():
            if not 0 <= token < self.size:
                raise InvalidArgumentError(
                    f"Token id {token} is out of range: the vocabulary has {self.size} tokens"
                )
        return ids

    def _encode_parts(self, parts: list[bytes], encode: Encode) -> list[int]:
        """Special tokens are at the odd places, and plain text between them."""
        tokens: list[int] = []
        before = NO_TOKEN
        specials = [self._special[part] for part in parts[1::2]]
        for text, after in zip(parts[::2], [*specials, NO_TOKEN], strict=True):
            if before in self._roles.strips_right:
                text = _to_bytes(_to_str(text).lstrip(_WHITESPACE))
            if after in self._roles.strips_left:
                text = _to_bytes(_to_str(text).rstrip(_WHITESPACE))
            if text:
                tokens += encode(text)
            tokens.append(before := after)
        tokens.pop()
        return tokens

    def _spell_out(self, text: bytes) -> list[int]:
        """Merging can arrive at a user-defined token too, which is then taken apart again."""
        tokens = []
        for token in self._encode(text):
            piece = self._vocabulary.piece(token)
            is_unknown = self._vocabulary.types[token] == TokenType.UNKNOWN
            if self._special.get(piece) == token and not is_unknown and not piece.isspace():
                sizes = [len(_to_bytes(character)) for character in _to_str(piece)]
                tokens += self._vocabulary.encode(piece, sizes)
            else:
                tokens.append(token)
        return tokens

    @lazy_property
    def _added_splitter(self) -> re.Pattern[bytes]:
        return _splitter(self._roles.added)

    @lazy_property
    def _special_splitter(self) -> re.Pattern[bytes]:
        return _splitter(self._special)

    def _encoder(self, settings: Settings, pre: PreTokenizer) -> Encode:
        """For text without special tokens."""
        encode = self._vocabulary.encode
        if pre.patterns:
            word_sizes, whole_words = PatternSplitter(pre.patterns).word_sizes, pre.whole_words
            return lambda text: encode(text, word_sizes(text), whole_words)
        if settings.kind == WORDPIECE:
            normalize = self._bert_normalizer(settings).normalize
            return lambda text: encode(normalize(text))
        # Unigram's space comes with its normalizing, in the engine.
        if settings.kind == SENTENCEPIECE and self._starts_with_space:
            return lambda text: encode(b" " + text)
        return encode

    def _bert_normalizer(self, settings: Settings) -> BertNormalizer:
        # Older files do not say, but only a cased vocabulary has words with capitals.
        is_cased = any(True for _ in self._vocabulary.tokens_with_piece(b" The"))
        lowercases = settings.flag("normalizer.lowercase", not is_cased)
        strips_accents = settings.flag("normalizer.strip_accents", lowercases)
        return BertNormalizer(lowercases=lowercases, strips_accents=strips_accents)


def _starts_with_space(settings: Settings) -> bool:
    """Whether tokenizing puts a space in front of a text."""
    if settings.kind in (SENTENCEPIECE, UNIGRAM):
        # Gemma was trained without one, which its early files do not say.
        return settings.flag("add_space_prefix", not settings.architecture.startswith("gemma"))
    return settings.kind == WORDPIECE


def _splitter(texts: Iterable[bytes]) -> re.Pattern[bytes]:
    """Splits at any of the texts, the longest first, and keeps them at the odd places."""
    pattern = any_of(text.decode("latin-1") for text in texts)
    return re.compile(f"({pattern})".encode("latin-1"))


def _split_around(
    splitter: re.Pattern[bytes], text: bytes, literal: Collection[int]
) -> list[bytes]:
    """As `splitter.split`, but it passes over the matches that start at a `literal` offset."""
    parts: list[bytes] = []
    start = position = 0
    while match := splitter.search(text, position):
        if match.start() in literal:
            position = match.start() + 1
        else:
            parts += text[start : match.start()], match[0]
            start = position = match.end()
    return [*parts, text[start:]]


def _to_str(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def _to_bytes(text: bytes | str) -> bytes:
    if isinstance(text, bytes | bytearray | memoryview):
        return bytes(text)
    if not isinstance(text, str):
        raise InvalidArgumentError(f"Text must be str or bytes, not {type(text).__name__}")
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"The text is not valid Unicode: {error}") from None
