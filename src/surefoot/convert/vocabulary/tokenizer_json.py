"""Reading tokenizer.json: byte-level BPE, SentencePiece's BPE restated as merges, or Unigram."""

import base64
import re
from typing import Any

from gguf import TokenType

from surefoot.convert.documents import Document
from surefoot.convert.vocabulary.byte_level import (
    byte_level_vocabulary,
    pre_tokenizer_name,
)
from surefoot.convert.vocabulary.tokens import (
    SPACE_MARK,
    STOCK_SCORE,
    Token,
    Vocabulary,
    sentencepiece_vocabulary,
    unsupported,
)
from surefoot.text.pretokenizers import DIGIT, GAPLESS, GPT2

Step = dict[str, Any]

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_PREPEND_MARK = {"type": "Prepend", "prepend": SPACE_MARK}


def read_tokenizer_json(tokenizer: Document, *, is_gemma4: bool) -> Vocabulary:
    model = tokenizer.fields["model"]
    kind = model.get("type", "Unigram" if "unk_id" in model else "BPE")  # Old files do not say.
    if kind == "Unigram":
        return _unigram(tokenizer)
    if kind != "BPE":
        raise unsupported(tokenizer, "model", kind)
    for affix in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(affix):
            raise unsupported(tokenizer, affix, model[affix])
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    if any(step["type"] == "ByteLevel" for step in _steps(tokenizer, "pre_tokenizer")):
        return _byte_level(tokenizer, merges)
    if is_gemma4 and not _adds_space(tokenizer):
        return _gemma4(tokenizer, merges)
    return _sentencepiece(tokenizer, merges)


def framing_tokens(tokenizer: Document) -> tuple[list[int], list[int]]:
    """Return the ids that the tokenizer puts before and after a text."""
    before: list[int] = []
    after: list[int] = []
    for step in _steps(tokenizer, "post_processor"):
        if step["type"] == "ByteLevel":  # It adjusts only offsets.
            continue
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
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


def spaces_only_the_start(tokenizer: Document) -> bool:
    """Whether the space that is put in front of a text is not put after its special tokens too."""
    return any(step.get("prepend_scheme") == "first" for step in _steps(tokenizer, "pre_tokenizer"))


def _byte_level(tokenizer: Document, merges: list[list[str]]) -> Vocabulary:
    normalizers = _steps(tokenizer, "normalizer")
    for step in normalizers:
        if step["type"] != "NFC":
            raise unsupported(tokenizer, "normalizer", step)
    model, steps = tokenizer.fields["model"], _steps(tokenizer, "pre_tokenizer")
    patterns = [pattern for step in steps for pattern in _patterns(tokenizer, step)]
    name = pre_tokenizer_name(tokenizer, patterns, model.get("ignore_merges"))
    tokens = {index: Token(text) for text, index in model["vocab"].items()}
    return byte_level_vocabulary(tokens, merges, name, nfc=bool(normalizers))


def _patterns(tokenizer: Document, step: Step) -> list[str]:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return [GPT2] if step.get("use_regex", True) else []
        case {"type": "Digits", "individual_digits": individual}:
            return [DIGIT if individual else f"{DIGIT}+"]
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated"}:
            return [pattern]
        # This drops the gaps between matches.
        case {
            "type": "Split",
            "pattern": {"Regex": pattern},
            "behavior": "Removed",
            "invert": True,
        }:
            if pattern in GAPLESS:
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
    return sentencepiece_vocabulary(tokens, adds_space=_adds_space(tokenizer))


def _gemma4(tokenizer: Document, merges: list[list[str]]) -> Vocabulary:
    tokens = {
        index: Token(
            text, TokenType.BYTE if _BYTE_TOKEN.fullmatch(text) else TokenType.NORMAL, STOCK_SCORE
        )
        for text, index in tokenizer.fields["model"]["vocab"].items()
    }
    lines = [f"{left} {right}" for left, right in merges]
    return Vocabulary(
        tokens,
        {"model": "gemma4", "merges": lines, "add_space_prefix": False, "add_bos_token": True},
    )


def _unigram(tokenizer: Document) -> Vocabulary:
    """As XLM-RoBERTa's, for which a run of spaces is one space."""
    table, squeezes = b"", False
    for step in _steps(tokenizer, "normalizer"):
        match step:
            case {"type": "Precompiled", "precompiled_charsmap": encoded}:
                table = base64.b64decode(encoded or "")
            case {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " " | "\u2581"}:
                squeezes = True
            case {"type": "Strip"}:
                pass
            case _:
                raise unsupported(tokenizer, "Unigram normalizer", step)
    match steps := _steps(tokenizer, "pre_tokenizer"):
        case [{"type": "WhitespaceSplit"}, {"type": "Metaspace"} as step]:
            squeezes = True
        case [{"type": "Metaspace"} as step]:
            pass
        case _:
            raise unsupported(tokenizer, "Unigram pre-tokenizer", steps)
    model = tokenizer.fields["model"]
    if model.get("byte_fallback") or model["unk_id"] is None:
        raise unsupported(tokenizer, "Unigram model", "it does not use an unknown token")
    tokens = {i: Token(text, score=float(score)) for i, (text, score) in enumerate(model["vocab"])}
    tokens[model["unk_id"]] = Token(tokens[model["unk_id"]].text, TokenType.UNKNOWN)
    return Vocabulary(
        tokens,
        {
            "model": "t5",
            "pre": "default",
            "unknown_token_id": model["unk_id"],
            "add_space_prefix": _prepends(step),
            "remove_extra_whitespaces": squeezes,
            **({"precompiled_charsmap": table} if table else {}),
        },
    )


def _adds_space(tokenizer: Document) -> bool:
    normalizers, splitters = _steps(tokenizer, "normalizer"), _steps(tokenizer, "pre_tokenizer")
    match normalizers, splitters:
        case [], [{"type": "Metaspace"} as step] if step["replacement"] == SPACE_MARK:
            return _prepends(step)
        # Gemma's cuts at spaces, after they have all become marks.
        case _, [] | [{"type": "Split", "pattern": {"String": " "}}] if normalizers in (
            [_MARK_SPACES],
            [_PREPEND_MARK, _MARK_SPACES],
        ):
            return _PREPEND_MARK in normalizers
    raise unsupported(tokenizer, "normalizer or pre-tokenizer", normalizers + splitters)


def _prepends(metaspace: Step) -> bool:
    return bool(metaspace.get("add_prefix_space", metaspace.get("prepend_scheme") != "never"))


def _steps(tokenizer: Document, stage: str) -> list[Step]:
    return _flatten(tokenizer.fields.get(stage))


def _flatten(step: Step | None) -> list[Step]:
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    children = step.get("normalizers") or step.get("pretokenizers") or step.get("processors") or []
    return [leaf for child in children for leaf in _flatten(child)]
