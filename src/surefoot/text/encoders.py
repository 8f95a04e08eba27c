"""For each kind of vocabulary, from text that has no special tokens to its tokens."""

import abc
import re
from collections.abc import Iterator

from surefoot.errors import ContextOverflowError
from surefoot.native.vocabulary import Vocabulary
from surefoot.text.cutting import PART_SIZE, MergeReach, at_matches, parts
from surefoot.text.pretokenizers import PreTokenizer
from surefoot.text.settings import BYTE_BPE, UNIGRAM, WORDPIECE, Settings
from surefoot.text.wordpiece import BertNormalizer
from surefoot.text.words import PatternSplitter, find_word_start
from surefoot.util.lazy import lazy_property

Runs = Iterator[list[int]]

_SPACE_MARK = "\N{LOWER ONE EIGHTH BLOCK}".encode()
_CHARACTER_START = at_matches(re.compile(rb"[^\x80-\xbf]"))
_SPACE_BEFORE_MORE = at_matches(re.compile(rb"(?s) ."))
_FINISHED_BERT_WORDS = re.compile(rb"(?s)(.*[ -/:-@\[-`{-~])?")
# In bytes. A word this long is one unknown token to BERT, however it goes on.
_OVERLONG_BERT_WORD = 1024


def too_many_tokens(at_least: int, limit: int) -> ContextOverflowError:
    cure = "shorten the prompt, or load the model with a larger n_ctx"
    return ContextOverflowError.of(f"at least {at_least}", limit, cure)


class Encoder(abc.ABC):
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def encode(self, text: bytes) -> list[int]:
        return self._vocabulary.encode(text)

    @abc.abstractmethod
    def runs(self, text: bytes, limit: int | None) -> Runs:
        """The tokens of `encode`, some thousands at a time and in little memory. It may raise
        rather than start on a word that has more than `limit`."""


class _Bpe(Encoder):
    def _runs_of_word(self, word: bytes, limit: int | None) -> Runs:
        if limit is not None and (fewest := self._reach.fewest_tokens(word)) > limit:
            raise too_many_tokens(fewest, limit)
        for part in parts(word, self._reach.find_cut):
            yield from self._vocabulary.encode_in_runs(part)

    @lazy_property
    def _reach(self) -> MergeReach:
        return MergeReach(self._vocabulary)


class _ByteBpe(_Bpe):
    def __init__(self, vocabulary: Vocabulary, pre: PreTokenizer) -> None:
        super().__init__(vocabulary)
        self._splitter = PatternSplitter(pre.patterns)
        self._whole_words = pre.whole_words

    def encode(self, text: bytes) -> list[int]:
        return self._vocabulary.encode(text, self._splitter.word_sizes(text), self._whole_words)

    def runs(self, text: bytes, limit: int | None) -> Runs:
        for part in parts(text, find_word_start):
            if len(part) <= 2 * PART_SIZE:
                yield self.encode(part)
                continue
            start = 0
            for sizes in self._splitter.batches_of_sizes(part):
                words = part[start : (start := start + sum(sizes))]
                if len(sizes) == 1 and len(words) > PART_SIZE:
                    yield from self._runs_of_word(words, limit)
                else:
                    yield self._vocabulary.encode(words, sizes, self._whole_words)


class _CharacterBpe(_Bpe):
    """To this, a whole text is one word."""

    def runs(self, text: bytes, limit: int | None) -> Runs:
        return self._runs_of_word(text.replace(_SPACE_MARK, b" "), limit)


class _Unigram(Encoder):
    """The engine normalizes, and puts any space in front."""

    def __init__(self, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__(vocabulary)
        self._adds_space = settings.starts_with_space

    def runs(self, text: bytes, limit: int | None) -> Runs:
        # The space that is put in front of each part stands for the one at which it was cut.
        can_cut = self._adds_space and not self._has_tokens_of_several_words
        for index, part in enumerate(parts(text, _SPACE_BEFORE_MORE) if can_cut else [text]):
            yield from self._vocabulary.encode_in_runs(part[1:] if index else part)

    @lazy_property
    def _has_tokens_of_several_words(self) -> bool:
        pieces, sizes = self._vocabulary.joined_pieces()
        is_space = pieces == ord(" ")
        is_space[(sizes.cumsum() - sizes)[sizes > 0]] = False
        return bool(is_space.any())


class _WordPiece(Encoder):
    def __init__(self, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__(vocabulary)
        # Older files do not say, but only a cased vocabulary has words with capitals.
        is_cased = any(True for _ in vocabulary.tokens_with_piece(b" The"))
        lowercases = settings.flag("normalizer.lowercase", not is_cased)
        strips_accents = settings.flag("normalizer.strip_accents", lowercases)
        self._normalizer = BertNormalizer(lowercases=lowercases, strips_accents=strips_accents)

    def encode(self, text: bytes) -> list[int]:
        return self._vocabulary.encode(self._normalizer.normalize(text))

    def runs(self, text: bytes, limit: int | None) -> Runs:
        unfinished = b""
        for part in parts(text, _CHARACTER_START):
            words = unfinished + self._normalizer.normalize(part)
            end = match.end() if (match := _FINISHED_BERT_WORDS.match(words)) else 0
            unfinished = words[end : end + _OVERLONG_BERT_WORD]
            yield self._vocabulary.encode(words[:end])
        yield self._vocabulary.encode(unfinished)


def make_encoder(vocabulary: Vocabulary, settings: Settings) -> Encoder:
    if settings.kind == BYTE_BPE:
        return _ByteBpe(vocabulary, settings.pre_tokenizer)
    if settings.kind == UNIGRAM:
        return _Unigram(vocabulary, settings)
    if settings.kind == WORDPIECE:
        return _WordPiece(vocabulary, settings)
    return _CharacterBpe(vocabulary)
