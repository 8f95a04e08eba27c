"""Which tokens frame a text, end a reply or swallow spaces. Files leave much of that unsaid."""

from collections.abc import Iterable

from surefoot.native.vocabulary import TokenType, Vocabulary
from surefoot.text.settings import GEMMA4, NO_TOKEN, SENTENCEPIECE, UNIGRAM, WORDPIECE, Settings

HIDDEN_TYPES = (TokenType.CONTROL, TokenType.UNKNOWN)
_VISIBLE_TYPES = (TokenType.NORMAL, TokenType.USER_DEFINED)

_DEFAULT_IDS = {SENTENCEPIECE: (1, 2), UNIGRAM: (NO_TOKEN, 1)}  # Of BOS and EOS.

# Files often name only one of the tokens that end a reply, and many mistype these as text.
_SURE_ENDS = (
    b"<end_of_turn>",
    b"<EOT>",
    b"<|end|>",
    b"<|end_of_text|>",
    b"<|endoftext|>",
    b"<|eom_id|>",
    b"<|eot_id|>",
    b"<|im_end|>",
)
# Also an HTML tag, and only that in Qwen's and Gemma's vocabularies.
_CLOSING_S = b"</s>"
# These end a reply wherever they are control tokens.
_ENDS = (
    *_SURE_ENDS,
    _CLOSING_S,
    *b"<eos> <turn|> <|tool_response>".split(),  # Gemma
    *b"<|return|> <|call|> <|calls|> <|flush|>".split(),  # gpt-oss and Solar
    *b"[EOS] [EOT] [e~[ <end_of_utterance>".split(),  # Kimi, MiniMax and SmolVLM
    "<\uff5cend\u2581of\u2581sentence\uff5c>".encode(),  # DeepSeek
    "\u2581<EOT>".encode(),  # Code Llama
    # A code model that has finished pads, or goes on to another file.
    *b"<|fim_pad|> <fim_pad> <fim-pad> <|file_sep|> <|fim_repo|> <|repo_name|> <reponame>".split(),
)
_END_ROLES = ("eot", "eom", "fim_pad", "fim_rep", "fim_sep")

# Beside either pair of these, <|end|> closes only one message of a reply that has several.
_LAST_MESSAGE_ENDS = ({b"<|return|>", b"<|call|>"}, {b"<|flush|>", b"<|calls|>"})
_MESSAGE_END = b"<|end|>"
# Without these, the text of a plain completion would run thoughts and answer together.
_HARMONY_MARKERS = (b"<|start|>", b"<|channel|>", b"<|constrain|>", b"<|message|>", _MESSAGE_END)

# Phi-3's other special tokens swallow the whitespace that follows them.
_PHI3_KEEPS_SPACES = (b"<unk>", b"<s>", b"<|endoftext|>")


class Roles:
    """Corrects the vocabulary's token types where files are known to have them wrong."""

    def __init__(self, settings: Settings, vocabulary: Vocabulary, *, adds_bos: bool) -> None:
        self._vocabulary = vocabulary
        self._is_phi3 = settings.kind == SENTENCEPIECE and settings.architecture.startswith("phi")
        bos, eos = _DEFAULT_IDS.get(str(settings.kind), (NO_TOKEN, NO_TOKEN))
        self.bos, self.eos = settings.token("bos", bos), settings.token("eos", eos)
        # Gemma 4 was trained with a BOS, although early files say to add none.
        adds_bos = settings.flag("add_bos_token", adds_bos) or settings.kind == GEMMA4
        adds_eos = settings.flag("add_eos_token", settings.kind == UNIGRAM)
        if settings.kind == WORDPIECE:
            # CLS and SEP serve as BOS and EOS, whichever keys and flags the file has for them.
            self.bos = self._first(settings.token("cls"), self.bos, or_else=b"[CLS]")
            self.eos = self._first(settings.token("seperator"), self.eos, or_else=b"[SEP]")  # Sic.
            adds_bos = adds_eos = True
        self.adds_bos = adds_bos and self.bos != NO_TOKEN
        self.adds_eos = adds_eos and self.eos != NO_TOKEN
        # RoBERTa's kind closes the first text, and then separates it from the second.
        separator = settings.token("seperator")
        doubles = settings.kind != WORDPIECE and settings.flag("add_sep_token", True)
        between = [self.eos] * self.adds_eos + [separator] * doubles
        self.pair_separator = [token for token in between if token != NO_TOKEN]

        named = {self.eos, *map(settings.token, _END_ROLES), *settings.tokens("eos")} - {NO_TOKEN}
        self._correct_types(settings, named)
        self.added = self._by_text(TokenType.USER_DEFINED)
        hidden = self._by_text(*HIDDEN_TYPES)
        self.special = self.added | hidden
        self.ends = frozenset(named.union(hidden[text] for text in _ENDS if text in hidden))
        if any(pair <= hidden.keys() for pair in _LAST_MESSAGE_ENDS):
            self.ends -= {self.special.get(_MESSAGE_END)}
        self.strips_left, self.strips_right = self._stripping(settings)

    def _first(self, *tokens: int, or_else: bytes) -> int:
        choices = [*tokens, *self._vocabulary.tokens_with_piece(or_else)]
        return next((token for token in choices if token != NO_TOKEN), NO_TOKEN)

    def _correct_types(self, settings: Settings, named_ends: set[int]) -> None:
        ends = self._spelled_as(_SURE_ENDS)
        ends += [
            each for each in self._spelled_as([_CLOSING_S]) if each in named_ends or self._is_phi3
        ]
        if settings.kind == GEMMA4:
            ends += self._spelled_as([b"<turn|>", b"<|tool_response>"])
        types = self._vocabulary.types
        for token in ends:
            if types[token] in _VISIBLE_TYPES:
                types[token] = TokenType.CONTROL
        if settings.architecture == "gpt-oss":
            for token in self._spelled_as(_HARMONY_MARKERS):
                types[token] = TokenType.USER_DEFINED

    def _stripping(self, settings: Settings) -> tuple[set[int], set[int]]:
        """The tokens that swallow the whitespace before them, and those that do so after them."""
        left, right = settings.tokens("lstrip"), settings.tokens("rstrip")
        if self._is_phi3 and not settings.has("rstrip_token_ids"):
            right = {each for text, each in self.special.items() if text not in _PHI3_KEEPS_SPACES}
        return left, right

    def _spelled_as(self, texts: Iterable[bytes]) -> list[int]:
        return [token for text in texts for token in self._vocabulary.tokens_with_piece(text)]

    def _by_text(self, *types: TokenType) -> dict[bytes, int]:
        tokens = self._vocabulary.tokens_of_type(*types)
        return {text: token for token in tokens if (text := self._vocabulary.piece(token))}
