"""A model's tokenizer: special tokens and word splitting here, merging in the engine."""

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping

import regex

from surefoot.errors import (
    InvalidArgumentError,
    ModelFileError,
    ModelWarning,
    UnsupportedModelError,
)
from surefoot.lazy import lazy_property
from surefoot.native.model_file import ModelFile
from surefoot.native.vocabulary import TokenType, Vocabulary
from surefoot.text.pretokenizers import PRE_TOKENIZERS, PreTokenizer
from surefoot.text.wordpiece import BertSplitter
from surefoot.warn import warn

NO_TOKEN = -1

# Files often name only one of the tokens that end a reply, so these are also known by their text.
_END_OF_TURN_TEXTS = {
    b"</s>",
    b"<end_of_turn>",
    b"<EOT>",
    b"<|end|>",
    b"<|end_of_text|>",
    b"<|endoftext|>",
    b"<|eom_id|>",
    b"<|eot_id|>",
    b"<|im_end|>",
}

# Also an HTML tag, and only that in Qwen's and Gemma's vocabularies.
_AMBIGUOUS_END_TEXT = b"</s>"

_VISIBLE_TYPES = (TokenType.NORMAL, TokenType.USER_DEFINED)
_HIDDEN_TYPES = (TokenType.CONTROL, TokenType.UNKNOWN)


class Tokenizer:
    def __init__(self, file: ModelFile) -> None:
        self._metadata = file.metadata
        self._vocabulary = Vocabulary(file)
        self.size = self._vocabulary.size

        kind = self._metadata["tokenizer.ggml.model"]
        is_sentencepiece = kind == "llama"
        self._bert = self._bert_splitter() if kind == "bert" else None
        self._pre = self._pre_tokenizer() if kind == "gpt2" else PreTokenizer((), adds_bos=True)
        self._patterns = [regex.compile(f"({pattern})") for pattern in self._pre.patterns]
        self._adds_space = is_sentencepiece and self._flag("add_space_prefix", True)

        self.bos = self._token_id("bos", 1 if is_sentencepiece else NO_TOKEN)
        self.eos = self._token_id("eos", 2 if is_sentencepiece else NO_TOKEN)
        self.adds_bos = self.bos != NO_TOKEN and self._flag("add_bos_token", self._pre.adds_bos)
        self.adds_eos = self.eos != NO_TOKEN and self._flag("add_eos_token", False)
        if self._bert is not None:
            self._frame_as_bert()

        named = {self.eos, self._token_id("eot"), self._token_id("eom")} - {NO_TOKEN}
        named.update(file.integers("tokenizer.ggml.eos_token_ids"))
        self._retype_end_tokens(named)
        self._added = self._by_text(TokenType.USER_DEFINED)
        hidden = self._by_text(*_HIDDEN_TYPES)
        self._special = self._added | hidden
        known = {token for text, token in hidden.items() if text in _END_OF_TURN_TEXTS}
        self.end_tokens = frozenset(named | known)

    @property
    def special_tokens(self) -> Mapping[bytes, int]:
        """The control and user-defined tokens, by their text."""
        return self._special

    def tokenize(
        self, text: bytes | str, *, add_bos: bool, special: bool, literal: Collection[int] = ()
    ) -> list[int]:
        """`add_bos` adds whichever of BOS and EOS the model expects. `special` lets text spell
        control tokens. No control or user-defined token starts at a byte offset in `literal`."""
        tokens = [self.bos] if add_bos and self.adds_bos else []
        splitter = self._special_splitter if special else self._added_splitter
        data = _to_bytes(text)
        parts = _split_around(splitter, data, literal) if literal else splitter.split(data)
        for index, part in enumerate(parts):
            if index % 2:
                tokens.append(self._special[part])
            elif part:
                words = self._words(part)
                plain = self._vocabulary.encode(words, whole_words=self._pre.whole_words)
                tokens += self._spelled_out(plain) if literal else plain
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
        if kind == TokenType.UNUSED or (kind in _HIDDEN_TYPES and not special):
            return b""
        return self._vocabulary.piece(token)

    def detokenize(self, tokens: Iterable[int], *, special: bool = False) -> bytes:
        ids = self.checked(tokens)
        text = b"".join(self.piece(token, special=special) for token in ids)
        # After a BOS, the space is the one that tokenizing put in front.
        adds_space = self._adds_space or self._bert is not None
        return text.removeprefix(b" ") if adds_space and ids[:1] == [self.bos] else text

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

    def _words(self, text: bytes) -> list[bytes]:
        if self._bert is not None:
            return self._bert.words(text)
        if not self._patterns:
            return [b" " + text if self._adds_space else text]
        # Bytes that are not UTF-8 pass through as lone surrogates.
        words = [text.decode(errors="surrogateescape")]
        for pattern in self._patterns:
            words = [part for word in words for part in pattern.split(word) if part]
        return [word.encode(errors="surrogateescape") for word in words]

    def _spelled_out(self, tokens: list[int]) -> Iterator[int]:
        """Merging can arrive at a user-defined token too, which is then taken apart again."""
        for token in tokens:
            piece = self._vocabulary.piece(token)
            is_unknown = self._vocabulary.types[token] == TokenType.UNKNOWN
            if self._special.get(piece) == token and not is_unknown and not piece.isspace():
                characters = piece.decode(errors="surrogateescape")
                yield from self._vocabulary.encode([_to_bytes(each) for each in characters])
            else:
                yield token

    @lazy_property
    def _added_splitter(self) -> "regex.Pattern[bytes]":
        return _splitter(self._added)

    @lazy_property
    def _special_splitter(self) -> "regex.Pattern[bytes]":
        return _splitter(self._special)

    def _retype_end_tokens(self, named: set[int]) -> None:
        """Many converted files fail to mark these as control tokens."""
        types = self._vocabulary.types
        for text in _END_OF_TURN_TEXTS:
            for token in self._vocabulary.tokens_with_piece(text):
                is_end = text != _AMBIGUOUS_END_TEXT or token in named
                if is_end and types[token] in _VISIBLE_TYPES:
                    types[token] = TokenType.CONTROL

    def _by_text(self, *types: TokenType) -> dict[bytes, int]:
        tokens = self._vocabulary.tokens_of_type(*types)
        return {text: token for token in tokens if (text := self._vocabulary.piece(token))}

    def _flag(self, name: str, default: bool) -> bool:
        return bool(self._metadata.get(f"tokenizer.ggml.{name}", default))

    def _token_id(self, name: str, default: int = NO_TOKEN) -> int:
        token = self._metadata.get(key := f"tokenizer.ggml.{name}_token_id", default)
        if not isinstance(token, int):
            raise ModelFileError(f"the metadata value '{key}' should be a whole number")
        # Some converters write an id that is out of range to mean that there is none.
        return token if 0 <= token < self.size else NO_TOKEN

    def _token_with_piece(self, piece: bytes) -> int:
        return next(self._vocabulary.tokens_with_piece(piece), NO_TOKEN)

    def _bert_splitter(self) -> BertSplitter:
        # Older files do not say, but only a cased vocabulary has words with capitals.
        lowercases = self._flag("normalizer.lowercase", self._token_with_piece(b" The") == NO_TOKEN)
        strips_accents = self._flag("normalizer.strip_accents", lowercases)
        return BertSplitter(lowercases=lowercases, strips_accents=strips_accents)

    def _frame_as_bert(self) -> None:
        """CLS and SEP serve as BOS and EOS, whichever keys and flags the file has for them."""
        starts = self._token_id("cls"), self.bos, self._token_with_piece(b"[CLS]")
        ends = self._token_id("seperator"), self.eos, self._token_with_piece(b"[SEP]")  # Sic.
        self.bos, self.eos = (
            next((token for token in choices if token != NO_TOKEN), NO_TOKEN)
            for choices in (starts, ends)
        )
        self.adds_bos, self.adds_eos = self.bos != NO_TOKEN, self.eos != NO_TOKEN

    def _pre_tokenizer(self) -> PreTokenizer:
        name = self._metadata.get("tokenizer.ggml.pre")
        if not name:
            warn(
                "The file does not name its pre-tokenizer (tokenizer.ggml.pre), so text may be "
                "split differently than in training: convert the model again",
                ModelWarning,
            )
            name = "default"
        if name not in PRE_TOKENIZERS:
            raise UnsupportedModelError(
                f"the pre-tokenizer {name!r} is not supported; these are: "
                + ", ".join(PRE_TOKENIZERS)
            )
        return PRE_TOKENIZERS[str(name)]


def _splitter(texts: Iterable[bytes]) -> "regex.Pattern[bytes]":
    """Splits at any of the texts, the longest first, and keeps them at the odd places."""
    choices = b"|".join(map(regex.escape, sorted(texts, key=len, reverse=True)))
    return regex.compile(b"(" + (choices or b"(?!)") + b")")


def _split_around(
    splitter: "regex.Pattern[bytes]", text: bytes, literal: Collection[int]
) -> list[bytes]:
    """As `splitter.split`, but it passes over the matches that start at a `literal` offset."""
    parts: list[bytes] = []
    start = 0
    for match in splitter.finditer(text, overlapped=True):
        if match.start() >= start and match.start() not in literal:
            parts += text[start : match.start()], match[0]
            start = match.end()
    return [*parts, text[start:]]


def _to_bytes(text: bytes | str) -> bytes:
    if isinstance(text, bytes | bytearray | memoryview):
        return bytes(text)
    if not isinstance(text, str):
        raise InvalidArgumentError(f"Text must be str or bytes, not {type(text).__name__}")
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"The text is not valid Unicode: {error}") from None
