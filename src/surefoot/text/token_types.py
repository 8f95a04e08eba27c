"""Corrects a vocabulary's token types where files are known to have them wrong."""

import re
from collections.abc import Collection, Iterable

from surefoot.native.vocabulary import TokenType, Vocabulary
from surefoot.text.settings import GEMMA4, SENTENCEPIECE, WORDPIECE, Settings

# Many files type these as text, of either kind.
SURE_ENDS = (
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
CLOSING_S = b"</s>"
MESSAGE_END = b"<|end|>"
# Without these, the text of a plain completion would run thoughts and answer together.
_HARMONY_MARKERS = (b"<|start|>", b"<|channel|>", b"<|constrain|>", b"<|message|>", MESSAGE_END)

# Markers that replies spell out.
_VISIBLE_MARKER = re.compile(
    rb"</?(think|tool_call|tool_response)>|\[/?THINK\]"
    rb'|<\|(channel|tool_call|tool_response|"\|)>|<(channel|tool_call|tool_response)\|>'  # Gemma 4
    rb"|<(start|end)_function_\w+>|<escape>"  # FunctionGemma
)
_CONTROL_MARKER = re.compile(
    rb"<\|\w[\w:.-]*\|?>|<\w+\|>|<\xef\xbd\x9c.+\xef\xbd\x9c>"  # DeepSeek's bars are wide.
    rb"|<(start|end)_of_\w+>|<(bos|eos|pad)>|<fim[_-]\w+>|<file_sep>"
    rb"|\[/?(INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_RESULTS)\]"  # Mistral
    rb"|\[(TOOL_CALLS|TOOL_CONTENT|CALL_ID|ARGS|PREFIX|MIDDLE|SUFFIX)\]"
)
# Gemma has a few hundred added tokens, then the bytes, and then what it learned.
_MOST_LEADING_TOKENS = 1000


def correct_types(
    vocabulary: Vocabulary, settings: Settings, *, bos: int, ends: Collection[int]
) -> None:
    """`bos` and `ends` are the tokens that the file names."""
    if settings.kind != WORDPIECE:
        _type_markers(vocabulary, {bos, *ends})
    if settings.kind == SENTENCEPIECE and settings.architecture.startswith("gemma"):
        _type_leading_tokens(vocabulary)

    controls = _spelled_as(vocabulary, SURE_ENDS)
    controls += [t for t in _spelled_as(vocabulary, [CLOSING_S]) if t in ends or settings.is_phi3]
    if settings.kind == GEMMA4:
        controls += _spelled_as(vocabulary, [b"<turn|>", b"<|tool_response>"])
    types = vocabulary.types
    for token in controls:
        if types[token] in (TokenType.NORMAL, TokenType.USER_DEFINED):
            types[token] = TokenType.CONTROL
    if settings.architecture == "gpt-oss":
        for token in _spelled_as(vocabulary, _HARMONY_MARKERS):
            types[token] = TokenType.USER_DEFINED


def _type_markers(vocabulary: Vocabulary, named: Collection[int]) -> None:
    """Merging would never arrive at one that is typed as normal, so its text would be split up."""
    for token, piece in vocabulary.normal_tokens_starting(b"<[").items():
        if piece.startswith(b"<unused"):  # Gemma has thousands.
            continue
        if _VISIBLE_MARKER.fullmatch(piece):
            vocabulary.types[token] = TokenType.USER_DEFINED
        elif (token in named and piece.endswith((b">", b"]"))) or _CONTROL_MARKER.fullmatch(piece):
            vocabulary.types[token] = TokenType.CONTROL


def _type_leading_tokens(vocabulary: Vocabulary) -> None:
    """Ollama's converter types all of Gemma's HTML tags and runs of whitespace as normal."""
    types = vocabulary.types
    for token in range(types.find(TokenType.BYTE, 0, _MOST_LEADING_TOKENS)):
        if types[token] == TokenType.NORMAL:
            types[token] = TokenType.USER_DEFINED


def _spelled_as(vocabulary: Vocabulary, texts: Iterable[bytes]) -> list[int]:
    return [token for text in texts for token in vocabulary.tokens_with_piece(text)]
