"""The patterns that cut text into words before byte-level BPE, by `tokenizer.ggml.pre` name.

Each is spelled as in the `tokenizer.json` of its models, which is how the converter knows them.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PreTokenizer:
    """Patterns apply in turn. Each cuts every piece into its matches and the gaps between them."""

    patterns: tuple[str, ...]
    whole_words: bool = False  # A word that is itself a token skips the merges.
    adds_bos: bool = False  # The default where the file does not say.


DIGIT = r"\p{N}"
_DIGITS = r"\p{N}{1,3}"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_BEFORE_WORD = r"[^\r\n\p{L}\p{N}]?"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_UPPER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}"
_LOWER = r"\p{Ll}\p{Lm}\p{Lo}\p{M}"


def _cased_words(ending: str = "", but: str = "") -> str:
    """A capital after a small letter starts a new word."""
    upper, lower = f"[{_UPPER}{but}]", f"[{_LOWER}{but}]"
    return f"{_BEFORE_WORD}{upper}*{lower}+{ending}|{_BEFORE_WORD}{upper}+{lower}*{ending}"


GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)|\s+"
LLAMA3 = rf"{_CONTRACTION}|{_BEFORE_WORD}\p{{L}}+|{_DIGITS}|{_SYMBOLS}[\r\n]*|{_SPACES}"
QWEN2 = LLAMA3.replace(_DIGITS, DIGIT)
_QWEN35 = (
    rf"{_CONTRACTION}|{_BEFORE_WORD}[\p{{L}}\p{{M}}]+|{DIGIT}"
    rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
)
_TEKKEN = rf"{_cased_words()}|{DIGIT}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
_THOUSANDS = rf"{_DIGITS}(?=(?:{DIGIT}{{3}})*(?!{DIGIT}))"  # Digits in threes, from the right.
_TEKKEN_NUM3 = _TEKKEN.replace(f"|{DIGIT}|", f"|{_THOUSANDS}|{DIGIT}{{1,2}}|")
_UFAKZEKA = QWEN2.removeprefix(f"{_CONTRACTION}|")
_GPT4O = rf"{_cased_words(f'{_CONTRACTION}?')}|{_DIGITS}|{_SYMBOLS}[\r\n/]*|{_SPACES}"
_KIMI_WORDS = _cased_words(f"{_CONTRACTION}?", but=r"&&[^\p{Han}]")
_KIMI = rf"[\p{{Han}}]+|{_KIMI_WORDS}|{_DIGITS}|{_SYMBOLS}[\r\n]*|{_SPACES}"
_SEED = rf"{_CONTRACTION}|{_BEFORE_WORD}\p{{L}}+|\p{{N}}{{1}}| ?[^\s\p{{L}}\p{{N}}\r\n]+|{_SPACES}"
_BLOOM = " ?[^(\\s|.,!?\u2026\u3002\uff0c\u3001\u0964\u06d4\u060c)]+"

_LINE_BREAK = r"[\r\n]"
_LAST_SPACES = r"\s+$"
_DEEPSEEK_IDEOGRAPHS = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_DEEPSEEK_PUNCTUATION = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
_DEEPSEEK_LETTERS = (
    "\\s?[A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af"
    "\u0370-\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1"
    "\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd"
    "\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d"
    "\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4"
    "\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec"
    "\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128"
    "\u212a-\u212d\u212f-\u2134\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b"
    "\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787"
    "\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a"
    "\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2"
    "\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943]+"
)
_DEEPSEEK_V3 = (
    _DIGITS,
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}",
)

# These match every character, so there are no gaps to look for.
GAPLESS = frozenset(
    {GPT2, LLAMA3, QWEN2, _QWEN35, _TEKKEN, _TEKKEN_NUM3, _UFAKZEKA, _GPT4O, _KIMI, _SEED}
)

# What runs in place of a published pattern, and finds the same words.
RESPELLED = {
    # This starts again at every character of a long run, which is quadratic.
    _LAST_SPACES: r"(?<!\s)\s++$",
    # So would this, in a number. Only its first group needs to look ahead.
    _TEKKEN_NUM3: _TEKKEN_NUM3.replace(_THOUSANDS, f"(?<={DIGIT}){_DIGITS}|{_THOUSANDS}"),
    # Only the newer syntax of `regex` has intersections.
    _KIMI: f"(?V1){_KIMI}",
    # Alternatives are tried in turn, so the commonest word goes first.
    **{pattern: rf" \p{{L}}+|{pattern}" for pattern in (GPT2, LLAMA3, QWEN2)},
}

# Where several names would do, the converter writes the first.
_NAMES = {
    "gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum "
    "modern-bert roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code": (
        PreTokenizer((GPT2,))
    ),
    "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2": (
        PreTokenizer((DIGIT, GPT2))
    ),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano": (
        PreTokenizer((LLAMA3,), whole_words=True, adds_bos=True)
    ),
    "dbrx smaug-bpe chatglm-bpe": PreTokenizer((LLAMA3,)),
    "glm4 glm5": PreTokenizer((LLAMA3,), whole_words=True),
    "qwen2 deepseek-r1-qwen stablelm2 megrez kormo f2llmv2 hunyuan solar-open grok-2 "
    "bailingmoe bailingmoe2 llada-moe domyn-edge": PreTokenizer((QWEN2,)),
    "qwen35": PreTokenizer((_QWEN35,)),
    "tekken pixtral": PreTokenizer((_TEKKEN,), whole_words=True, adds_bos=True),
    "tekken-num3": PreTokenizer((_TEKKEN_NUM3,), whole_words=True, adds_bos=True),
    "ufakzeka": PreTokenizer((_UFAKZEKA,)),
    "gpt-4o llama4 inkling2 granite-embed-multi-97m": PreTokenizer((_GPT4O,), whole_words=True),
    "minimax-m2 kanana2 talkie": PreTokenizer((_GPT4O,)),
    "kimi-k2": PreTokenizer((_KIMI,)),
    "deepseek-llm": PreTokenizer(
        (
            _LINE_BREAK,
            _DEEPSEEK_LETTERS,
            _DEEPSEEK_PUNCTUATION,
            _LAST_SPACES,
            _DEEPSEEK_IDEOGRAPHS,
            DIGIT,
        )
    ),
    "deepseek-coder": PreTokenizer(
        (_LINE_BREAK, r"\s?\p{L}+", r"\s?\p{P}+", _DEEPSEEK_IDEOGRAPHS, DIGIT)
    ),
    "deepseek-v3 hunyuan-dense joyai-llm hy_v4": PreTokenizer(_DEEPSEEK_V3),
    "minicpm5": PreTokenizer((_DIGITS, LLAMA3.replace(_DIGITS, rf"{DIGIT}+")), whole_words=True),
    "seed-coder": PreTokenizer((_SEED,)),
    "laguna": PreTokenizer((r"[^\n]+|\n+", QWEN2)),
    "bloom poro-chat gpt3-finnish": PreTokenizer((_BLOOM,)),
    "viking": PreTokenizer((_BLOOM, DIGIT)),
    "falcon": PreTokenizer((r"[\p{P}$+<=>^~|`]+", GPT2, r"[0-9]{3}")),
    "default": PreTokenizer((r"[\p{P}$+<=>^~|]+", GPT2, rf"{DIGIT}+", r"[0-9]{3}")),
}
PRE_TOKENIZERS = {name: rules for names, rules in _NAMES.items() for name in names.split()}
