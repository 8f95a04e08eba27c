"""Which tokens begin, end and pad a text. Up to five files have a say."""

from collections.abc import Mapping
from typing import Any

from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document, read_json, reading
from surefoot.convert.layout import Metadata
from surefoot.convert.vocabulary.tokenizer_json import framing_tokens
from surefoot.convert.vocabulary.tokens import Token, Vocabulary

# transformers' name for each role, and GGUF's.
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "mask": "mask"}
_SENTENCEPIECE_NAMES = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}


def special_token_metadata(
    checkpoint: Checkpoint,
    config: Document,
    settings: Document,
    tokenizer: Document,
    vocabulary: Vocabulary,
) -> Metadata:
    """Keys lack the `tokenizer.ggml.` prefix."""
    tokens = vocabulary.tokens
    configs = [read_json(checkpoint, "generation_config.json"), config]
    namings = [settings, read_json(checkpoint, "special_tokens_map.json")]
    ids_by_text = {token.text: index for index, token in tokens.items()}

    ids: dict[str, int] = {}
    for role in _ROLES:
        # Names come first, as a chat template means the tokenizer's own bos_token and eos_token.
        candidates = [ids_by_text.get(_named_token(naming, role)) for naming in namings]
        candidates += _configured_ids(configs, role)
        if not tokenizer.fields and vocabulary.adds_bos:
            candidates.append(ids_by_text.get(_SENTENCEPIECE_NAMES.get(role, "")))
        if valid := _valid_ids(candidates, tokens):
            ids[role] = valid[0]
    ends = _valid_ids([ids.get("eos"), *_configured_ids(configs, "eos")], tokens)

    if tokenizer.fields:  # transformers then ignores add_bos_token and add_eos_token.
        with reading(tokenizer.origin):
            before, after = (_valid_ids(side, tokens) for side in framing_tokens(tokenizer))
        ids.update(zip(["bos"], before, strict=False))
        ids.update(zip(["eos"], after, strict=False))
        adds_bos, adds_eos = bool(before), bool(after)
    else:
        asked = settings.optional("add_bos_token", bool)
        adds_bos = vocabulary.adds_bos if asked is None else asked
        adds_eos = settings.optional("add_eos_token", bool) is True

    metadata: Metadata = {f"{_ROLES[role]}_token_id": index for role, index in ids.items()}
    metadata["add_bos_token"] = adds_bos and "bos" in ids
    metadata["add_eos_token"] = adds_eos and "eos" in ids
    if vocabulary.kind == "t5" and adds_eos:
        metadata |= {"seperator_token_id": ids["eos"], "add_sep_token": True}  # Sic.
    if suppressed := _valid_ids(configs[0].optional("suppress_tokens", list) or [], tokens):
        metadata["suppress_tokens"] = suppressed
    if other_ends := [index for index in ends if index != ids["eos"]]:
        # Every reader stops at these two as well; the list is for any beyond them.
        metadata.update(zip(["eot_token_id", "eom_token_id"], other_ends, strict=False))
        metadata["eos_token_ids"] = [ids["eos"], *other_ends]
    return metadata


def _named_token(naming: Document, role: str) -> str:
    entry = naming.fields.get(f"{role}_token")
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) else ""


def _configured_ids(configs: list[Document], role: str) -> list[Any]:
    values = [config.fields.get(f"{role}_token_id") for config in configs]
    return [index for value in values for index in (value if isinstance(value, list) else [value])]


def _valid_ids(candidates: list[Any], tokens: Mapping[int, Token]) -> list[int]:
    """Configs write "no token" as null, -1 or an id beyond the vocabulary."""
    return list(dict.fromkeys(i for i in candidates if type(i) is int and i in tokens))
