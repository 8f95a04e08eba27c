"""Reading tokenizer.json: byte-level BPE, or SentencePiece's BPE restated as merges."""

import json
import re
from typing import Any

from gguf import TokenType

from surefoot.errors import UnsupportedModelError
from surefoot.store.conversion.documents import Document
from surefoot.store.conversion.vocabulary.tokens import SPACE_MARK, Token, Vocabulary
from surefoot.text.pretokenizers import DIGIT, GPT2, PRE_TOKENIZERS

Step = dict[str, Any]

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_PREPEND_MARK = {"type": "Prepend", "prepend": SPACE_MARK}


def read_tokenizer_json(tokenizer: Document) -> Vocabulary:
    model = tokenizer.fields["model"]
    if model.get("type", "BPE") != "BPE":
        raise unsupported(tokenizer, "model", model["type"])
    for affix in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(affix):
            raise unsupported(tokenizer, affix, model[affix])
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    if any(step["type"] == "ByteLevel" for step in _steps(tokenizer, "pre_tokenizer")):
        return _byte_level(tokenizer, merges)
    return _sentencepiece(tokenizer, merges)


def framing_tokens(tokenizer: Document) -> tuple[list[int], list[int]]:
    """Return the ids that the tokenizer puts before and after a text."""
    before: list[int] = []
    after: list[int] = []
    for step in _steps(tokenizer, "post_processor"):
        if step["type"] == "ByteLevel":  # It adjusts only offsets.
            continue
        if step["type"] == "BertProcessing":
            before.append(step["cls"][1])
            after.append(step["sep"][1])
            continue
        if step["type"] != "TemplateProcessing":
            raise unsupported(tokenizer, "post-processor", step["type"])
        side = before
        for item in step["single"]:
            if "Sequence" in item:
                side = after
            else:
                side += step["special_tokens"][item["SpecialToken"]["id"]]["ids"]
    if len(before) > 1 or len(after) > 1:
        raise unsupported(tokenizer, "frame of special tokens", [before, after])
    return before, after


def _byte_level(tokenizer: Document, merges: list[list[str]]) -> Vocabulary:
    for step in _steps(tokenizer, "normalizer"):
        # GGUF cannot record NFC, but nearly all text is in that form already.
        if step["type"] != "NFC":
            raise unsupported(tokenizer, "normalizer", step)
    vocab = tokenizer.fields["model"]["vocab"]
    return Vocabulary(
        {index: Token(text) for text, index in vocab.items()},
        {
            "model": "gpt2",
            "pre": _pre_tokenizer_name(tokenizer),
            "merges": [f"{left} {right}" for left, right in merges],
            "add_space_prefix": False,
        },
    )


def _pre_tokenizer_name(tokenizer: Document) -> str:
    steps = _steps(tokenizer, "pre_tokenizer")
    patterns = tuple(pattern for step in steps for pattern in _patterns(tokenizer, step))
    whole_words = bool(tokenizer.fields["model"].get("ignore_merges"))
    # Saving with an old `tokenizers` drops ignore_merges, so its absence rules nothing out.
    for wanted in (whole_words, True):
        for name, known in PRE_TOKENIZERS.items():
            if known.patterns == patterns and known.whole_words == wanted:
                return name
    found = {"patterns": patterns, "ignore_merges": whole_words}
    raise unsupported(tokenizer, "pre-tokenizer", found)


def _patterns(tokenizer: Document, step: Step) -> list[str]:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return [GPT2] if step.get("use_regex", True) else []
        case {"type": "Digits", "individual_digits": individual}:
            return [DIGIT if individual else f"{DIGIT}+"]
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated"}:
            return [pattern]
    raise unsupported(tokenizer, "pre-tokenizer", step)


def _sentencepiece(tokenizer: Document, merges: list[list[str]]) -> Vocabulary:
    # SentencePiece makes the best-scoring piece first, so an earlier merge is a higher score.
    ranks: dict[str, int] = {}
    for left, right in merges:
        ranks.setdefault(left + right, len(ranks))
    model = tokenizer.fields["model"]
    tokens = {}
    for text, index in model["vocab"].items():
        if text == model.get("unk_token"):
            tokens[index] = Token(text, TokenType.UNKNOWN)
        elif _BYTE_TOKEN.fullmatch(text):
            tokens[index] = Token(text, TokenType.BYTE)
        else:
            tokens[index] = Token(text, score=-float(ranks.get(text, len(ranks))))
    return Vocabulary(tokens, {"model": "llama", "add_space_prefix": _adds_space(tokenizer)})


def _adds_space(tokenizer: Document) -> bool:
    normalizers, splitters = _steps(tokenizer, "normalizer"), _steps(tokenizer, "pre_tokenizer")
    match normalizers, splitters:
        case [], [{"type": "Metaspace"} as step] if step["replacement"] == SPACE_MARK:
            return bool(step.get("add_prefix_space", step.get("prepend_scheme") != "never"))
        case _, [] if normalizers in ([_MARK_SPACES], [_PREPEND_MARK, _MARK_SPACES]):
            return _PREPEND_MARK in normalizers
    raise unsupported(tokenizer, "normalizer or pre-tokenizer", normalizers + splitters)


def _steps(tokenizer: Document, stage: str) -> list[Step]:
    return _flatten(tokenizer.fields.get(stage))


def _flatten(step: Step | None) -> list[Step]:
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    children = step.get("normalizers") or step.get("pretokenizers") or step.get("processors") or []
    return [leaf for child in children for leaf in _flatten(child)]


def unsupported(tokenizer: Document, part: str, found: object) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{tokenizer.origin} has an unsupported {part}, so text would be tokenized wrongly: "
        f"{json.dumps(found)[:300]}"
    )
