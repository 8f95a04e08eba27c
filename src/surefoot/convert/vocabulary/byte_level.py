"""Byte-level BPE: naming its pre-tokenizer, and reading it from vocab.json and merges.txt."""

from collections.abc import Iterable, Mapping, Sequence

from gguf import TokenType

from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document, read_json, read_text, reading
from surefoot.convert.vocabulary.tokens import Token, Vocabulary, unsupported
from surefoot.text.pretokenizers import PRE_TOKENIZERS

PLAIN_FILES = _VOCAB, _MERGES = "vocab.json", "merges.txt"

# These files leave the pre-tokenizer to the tokenizer's class.
_CLASS_NAMES = {"GPT2Tokenizer": "gpt-2", "Qwen2Tokenizer": "qwen2", "Qwen3_5Tokenizer": "qwen35"}
_END_OF_TEXT = "<|endoftext|>"  # Special in each of those classes, whatever the files say.


def byte_level_vocabulary(
    tokens: Mapping[int, Token],
    merges: Iterable[Sequence[str]],
    pre_tokenizer: str,
    *,
    nfc: bool = False,
) -> Vocabulary:
    return Vocabulary(
        dict(tokens),
        {
            "model": "gpt2",
            "pre": pre_tokenizer,
            "merges": [f"{left} {right}" for left, right in merges],
            "add_space_prefix": False,
            **({"normalizer.nfc": True} if nfc else {}),
        },
        adds_bos=PRE_TOKENIZERS[pre_tokenizer].adds_bos,
    )


def pre_tokenizer_name(source: Document, patterns: Iterable[str], whole_words: bool | None) -> str:
    """`whole_words` is None where the source does not say."""
    spelled = tuple(pattern.replace("\r", r"\r").replace("\n", r"\n") for pattern in patterns)
    names = [name for name, known in PRE_TOKENIZERS.items() if known.patterns == spelled]
    # Saving with an old `tokenizers` drops ignore_merges, so its absence rules nothing out.
    for wanted in (whole_words is not False, bool(whole_words), True):
        for name in names:
            if PRE_TOKENIZERS[name].whole_words == wanted:
                return name
    raise unsupported(source, "pre-tokenizer", {"patterns": spelled, "ignore_merges": whole_words})


def read_plain_files(checkpoint: Checkpoint, config: Document, settings: Document) -> Vocabulary:
    usual = "GPT2Tokenizer" if config.fields.get("model_type") == "gpt2" else ""
    kind = (settings.optional("tokenizer_class", str) or usual).removesuffix("Fast")
    if kind not in _CLASS_NAMES:
        raise unsupported(settings, "tokenizer class", kind)
    if settings.optional("add_prefix_space", bool):
        raise unsupported(settings, "setting", {"add_prefix_space": True})
    vocab = read_json(checkpoint, _VOCAB)
    with reading(vocab.origin):
        tokens = {
            int(index): Token(text, TokenType.CONTROL) if text == _END_OF_TEXT else Token(text)
            for text, index in vocab.fields.items()
        }
    with reading(path := checkpoint.path_of(_MERGES)):
        lines = read_text(path).splitlines()
        merges = [line.split(" ") for line in lines if line and not line.startswith("#version")]
        return byte_level_vocabulary(
            tokens, merges, _CLASS_NAMES[kind], nfc=kind.startswith("Qwen")
        )
