"""Reading BERT's WordPiece vocabulary, from tokenizer.json or from vocab.txt."""

from collections.abc import Mapping
from typing import Any

from gguf import TokenType

from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document, read_json, read_text, reading
from surefoot.convert.layout import Metadata
from surefoot.convert.vocabulary.tokenizer_json import framing_tokens
from surefoot.convert.vocabulary.tokens import SPACE_MARK, Token, Vocabulary, unsupported
from surefoot.errors import ModelFileError

PLAIN_LIST = "vocab.txt"

_CONTINUATION = "##"
# transformers' name for each role, and GGUF's, which misspells one.
_ROLES = {"cls": "cls", "sep": "seperator", "unk": "unknown", "pad": "padding", "mask": "mask"}
# What GGUF has no way to vary.
_FIXED: dict[str, dict[str, object]] = {
    "model": {"continuing_subword_prefix": _CONTINUATION, "max_input_chars_per_word": 100},
    "normalizer": {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
}


def is_wordpiece(checkpoint: Checkpoint, tokenizer: Document) -> bool:
    if not tokenizer.fields:
        return PLAIN_LIST in checkpoint.files
    model = tokenizer.section("model").fields
    # Old files do not name the model's type.
    return model.get("type") == "WordPiece" or "max_input_chars_per_word" in model


def read_wordpiece(checkpoint: Checkpoint, settings: Document, tokenizer: Document) -> Vocabulary:
    _refuse_variants(settings, tokenizer)
    if tokenizer.fields:
        with reading(tokenizer.origin):
            ids = {text: int(index) for text, index in tokenizer.fields["model"]["vocab"].items()}
    else:
        lines = read_text(checkpoint.path_of(PLAIN_LIST)).rstrip("\n").split("\n")
        ids = {line: index for index, line in enumerate(lines)}

    special = _special_ids(settings, tokenizer, ids)
    if missing := [role for role in ("cls", "sep", "unk") if role not in special]:
        raise ModelFileError(
            f"The tokenizer of {checkpoint.origin} has no {missing[0]}_token; take all its files "
            "from the same model"
        )
    controls = set(special.values())
    return Vocabulary(
        {
            index: Token(text, TokenType.CONTROL) if index in controls else Token(_spelled(text))
            for text, index in ids.items()
        },
        {
            "model": "bert",
            "pre": "bert-bge",
            **_normalizer_metadata(checkpoint, settings, tokenizer),
            **{f"{_ROLES[role]}_token_id": index for role, index in special.items()},
            "bos_token_id": special["cls"],
            "eos_token_id": special["sep"],
            "add_bos_token": True,
            "add_eos_token": True,
        },
    )


def _spelled(text: str) -> str:
    """GGUF marks the pieces that start a word, where BERT marks those that do not."""
    continues = text.startswith(_CONTINUATION) and text != _CONTINUATION
    return text.removeprefix(_CONTINUATION) if continues else SPACE_MARK + text


def _special_ids(settings: Document, tokenizer: Document, ids: Mapping[str, int]) -> dict[str, int]:
    names: dict[str, Any] = {role: settings.fields.get(f"{role}_token") for role in _ROLES}
    names["unk"] = tokenizer.section("model").fields.get("unk_token", names["unk"])
    special = {}
    for role, name in names.items():
        text = name.get("content") if isinstance(name, dict) else name or f"[{role.upper()}]"
        if isinstance(text, str) and text in ids:
            special[role] = ids[text]
    with reading(tokenizer.origin):
        for role, side in zip(("cls", "sep"), framing_tokens(tokenizer), strict=True):
            special.update((role, index) for index in side if index in ids.values())
    return special


def _normalizer_metadata(
    checkpoint: Checkpoint, settings: Document, tokenizer: Document
) -> Metadata:
    """As in transformers, tokenizer_config.json overrules tokenizer.json."""
    normalizer = tokenizer.section("normalizer")

    def choose(setting: str, field: str, default: bool) -> bool:
        choices = settings.optional(setting, bool), normalizer.optional(field, bool)
        return next((choice for choice in choices if choice is not None), default)

    lowercases = choose("do_lower_case", "lowercase", True)
    # sentence-transformers can lower the case itself, which leaves accents alone.
    lowered = read_json(checkpoint, "sentence_bert_config.json").optional("do_lower_case", bool)
    return {
        "normalizer.lowercase": lowercases or bool(lowered),
        "normalizer.strip_accents": choose("strip_accents", "strip_accents", lowercases),
    }


def _refuse_variants(settings: Document, tokenizer: Document) -> None:
    for stage, expected in _FIXED.items() if tokenizer.fields else ():
        found = {key: tokenizer.section(stage).fields.get(key) for key in expected}
        if found != expected:
            raise unsupported(tokenizer, stage.replace("_", "-"), found)
    if settings.optional("tokenize_chinese_chars", bool) is False:
        raise unsupported(settings, "setting", {"tokenize_chinese_chars": False})
    # Others, such as the Japanese one, find words in their own way.
    kind = settings.optional("tokenizer_class", str) or "BertTokenizer"
    if not tokenizer.fields and kind.removesuffix("Fast") != "BertTokenizer":
        raise unsupported(settings, "tokenizer class", kind)
