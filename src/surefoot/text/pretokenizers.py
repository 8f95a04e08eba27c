"""The patterns that cut text into words before byte-level BPE, by `tokenizer.ggml.pre` name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PreTokenizer:
    """Patterns apply in turn. Each cuts every piece into its matches and the gaps between them."""

    patterns: tuple[str, ...]
    whole_words: bool = False  # A word that is itself a token skips the merges.
    adds_bos: bool = False  # The default where the file does not say.


DIGIT = r"\p{N}"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace(r"\p{N}{1,3}", DIGIT)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_LLAMA3 = PreTokenizer((LLAMA3,), whole_words=True, adds_bos=True)
_SINGLE_DIGITS = PreTokenizer((DIGIT, GPT2))

# Where names share a value, the converter writes the first.
PRE_TOKENIZERS = {
    "gpt-2": PreTokenizer((GPT2,)),
    "llama-bpe": _LLAMA3,
    "llama3": _LLAMA3,
    "llama-v3": _LLAMA3,
    "smollm": _SINGLE_DIGITS,
    "starcoder": _SINGLE_DIGITS,
    "refact": _SINGLE_DIGITS,
    "qwen2": PreTokenizer((QWEN2,)),
    "tekken": PreTokenizer((TEKKEN,), whole_words=True, adds_bos=True),
    "default": PreTokenizer((r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", r"[0-9]{3}")),
}
