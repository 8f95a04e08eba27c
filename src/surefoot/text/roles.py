"""Which tokens frame a text, end a reply or swallow spaces. Files leave much of that unsaid."""

from surefoot.native.vocabulary import TokenType, Vocabulary
from surefoot.text.settings import NO_TOKEN, SENTENCEPIECE, UNIGRAM, WORDPIECE, Settings
from surefoot.text.token_types import CLOSING_S, MESSAGE_END, SURE_ENDS, correct_types

HIDDEN_TYPES = (TokenType.CONTROL, TokenType.UNKNOWN)

_DEFAULT_IDS = {SENTENCEPIECE: (1, 2), UNIGRAM: (NO_TOKEN, 1)}  # Of BOS and EOS.

# These end a reply wherever they are control tokens. Files often name only one.
_ENDS = (
    *SURE_ENDS,
    CLOSING_S,
    *b"<eos> <turn|> <|tool_response>".split(),  # Gemma
    *b"<|return|> <|call|> <|calls|> <|flush|>".split(),  # gpt-oss and Solar
    *b"[EOS] [EOT] [e~[ <end_of_utterance>".split(),  # Kimi, MiniMax and SmolVLM
    b"<|eot|>",  # Llama 4 and Muse
    b"<|observation|>",  # GLM, after a call
    "<\uff5cend\u2581of\u2581sentence\uff5c>".encode(),  # DeepSeek
    "\u2581<EOT>".encode(),  # Code Llama
    # A code model that has finished pads, or goes on to another file.
    *b"<|fim_pad|> <fim_pad> <fim-pad> <|file_sep|> <|fim_repo|> <|repo_name|> <reponame>".split(),
)
_END_ROLES = ("eot", "eom", "fim_pad", "fim_rep", "fim_sep")

# Beside either pair of these, <|end|> closes only one message of a reply that has several.
_LAST_MESSAGE_ENDS = ({b"<|return|>", b"<|call|>"}, {b"<|flush|>", b"<|calls|>"})

# Phi-3's other special tokens swallow the whitespace that follows them.
_PHI3_KEEPS_SPACES = (b"<unk>", b"<s>", b"<|endoftext|>")


class Roles:
    """Making these corrects the vocabulary's token types."""

    def __init__(self, settings: Settings, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        bos, eos = _DEFAULT_IDS.get(str(settings.kind), (NO_TOKEN, NO_TOKEN))
        self.bos, self.eos = settings.token("bos", bos), settings.token("eos", eos)
        if settings.bos_piece and not settings.has("bos_token_id"):
            self.bos = self._first(or_else=settings.bos_piece)
        adds_bos = settings.adds_bos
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
        correct_types(vocabulary, settings, bos=self.bos, ends=named)
        self.added = self._by_text(TokenType.USER_DEFINED)
        hidden = self._by_text(*HIDDEN_TYPES)
        self.special = self.added | hidden
        self.ends = frozenset(named.union(hidden[text] for text in _ENDS if text in hidden))
        if any(pair <= hidden.keys() for pair in _LAST_MESSAGE_ENDS):
            self.ends -= {self.special.get(MESSAGE_END)}
        self.strips_left, self.strips_right = self._stripping(settings)

    def _first(self, *tokens: int, or_else: bytes) -> int:
        choices = [*tokens, *self._vocabulary.tokens_with_piece(or_else)]
        return next((token for token in choices if token != NO_TOKEN), NO_TOKEN)

    def _stripping(self, settings: Settings) -> tuple[set[int], set[int]]:
        """The tokens that swallow the whitespace before them, and those that do so after them."""
        left, right = settings.tokens("lstrip"), settings.tokens("rstrip")
        if settings.is_phi3 and not settings.has("rstrip_token_ids"):
            right = {each for text, each in self.special.items() if text not in _PHI3_KEEPS_SPACES}
        return left, right

    def _by_text(self, *types: TokenType) -> dict[bytes, int]:
        tokens = self._vocabulary.tokens_of_type(*types)
        return {text: token for token in tokens if (text := self._vocabulary.piece(token))}
