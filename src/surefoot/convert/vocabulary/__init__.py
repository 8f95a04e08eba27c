"""Turning a checkpoint's tokenizer files into GGUF's `tokenizer.*` metadata."""

from collections.abc import Collection
from dataclasses import replace

from gguf import TokenType

from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document, read_json, reading
from surefoot.convert.layout import Metadata
from surefoot.convert.vocabulary import added_tokens
from surefoot.convert.vocabulary.byte_level import PLAIN_FILES, read_plain_files
from surefoot.convert.vocabulary.chat_templates import chat_template_metadata
from surefoot.convert.vocabulary.sentencepiece_model import read_sentencepiece_model
from surefoot.convert.vocabulary.special_tokens import special_token_metadata
from surefoot.convert.vocabulary.tekken import TEKKEN, read_tekken
from surefoot.convert.vocabulary.tokenizer_json import (
    read_tokenizer_json,
    spaces_only_the_start,
)
from surefoot.convert.vocabulary.tokens import MOST_TOKENS, Token, Vocabulary, unsupported
from surefoot.convert.vocabulary.wordpiece import is_wordpiece, read_wordpiece
from surefoot.errors import ModelFileError

_JSON = "tokenizer.json"
_SENTENCEPIECE = "tokenizer.model"
_PADDING_SCORE = -10000.0


def vocabulary_metadata(checkpoint: Checkpoint, config: Document, rows: int) -> Metadata:
    """Describe exactly `rows` tokens: one for each row of the embedding."""
    settings = read_json(checkpoint, "tokenizer_config.json")
    tokenizer = read_json(checkpoint, _JSON)
    added = added_tokens.read_added_tokens(checkpoint, settings, tokenizer)
    vocabulary = _read_base(checkpoint, config, settings, tokenizer, added)
    if rows > MOST_TOKENS or not all(i in range(rows) for i in vocabulary.tokens):
        raise ModelFileError(
            f"The {len(vocabulary.tokens)} tokens of {checkpoint.origin} do not suit its "
            f"vocab_size of {rows}; take the tokenizer and config.json from the same model"
        )
    if vocabulary.kind != "bert":
        _refuse_lowercasing(checkpoint)
    tokens = added_tokens.with_added(vocabulary, added, rows)
    special: Metadata = {}
    if vocabulary.kind != "bert":  # Its special tokens have other roles, and come with it.
        special = special_token_metadata(
            checkpoint, config, settings, tokenizer, replace(vocabulary, tokens=tokens)
        )
    # tokenizer.json may list <unk> as just another special token. Some configs name EOS for it.
    unknown = special.get("unknown_token_id")
    if vocabulary.kind == "llama" and isinstance(unknown, int) and tokens[unknown].text == "<unk>":
        tokens[unknown] = replace(tokens[unknown], kind=TokenType.UNKNOWN)
    table = [
        tokens.get(i) or Token(f"[PAD{i}]", TokenType.UNUSED, _PADDING_SCORE) for i in range(rows)
    ]

    # Phi-3's tokens strip by default, which only its tokenizer.json can deny.
    denies = _family(config).startswith("phi") and vocabulary.kind == "llama" and tokenizer.fields
    metadata: Metadata = {
        **special,
        **vocabulary.metadata,
        "tokens": [token.text for token in table],
        "token_type": [int(token.kind) for token in table],
        **added_tokens.stripping_metadata(tokens, has_default=bool(denies)),
    }
    if vocabulary.has_scores:
        metadata["scores"] = [token.score for token in table]
    if vocabulary.kind == "llama":
        # Only transformers' Llama classes let this setting overrule the tokenizer's own file.
        adds_space = settings.optional("add_prefix_space", bool)
        if adds_space is not None and "Llama" in (settings.optional("tokenizer_class", str) or ""):
            metadata["add_space_prefix"] = adds_space
        # With `legacy`, transformers puts a space after special tokens whatever the file says.
        if spaces_only_the_start(tokenizer) and not settings.optional("legacy", bool):
            metadata["metaspace.prepend_scheme"] = "first"
    prefixed = {f"tokenizer.ggml.{key}": value for key, value in metadata.items()}
    return prefixed | chat_template_metadata(checkpoint, settings)


def _refuse_lowercasing(checkpoint: Checkpoint) -> None:
    """sentence-transformers can do it before the tokenizer, which GGUF records only for BERT's."""
    settings = read_json(checkpoint, "sentence_bert_config.json")
    if settings.optional("do_lower_case", bool):
        raise unsupported(settings, "setting", {"do_lower_case": True})


def _family(config: Document) -> str:
    return config.optional("model_type", str) or ""


def _read_base(
    checkpoint: Checkpoint,
    config: Document,
    settings: Document,
    tokenizer: Document,
    added: Collection[int],
) -> Vocabulary:
    if is_wordpiece(checkpoint, tokenizer):
        return read_wordpiece(checkpoint, settings, tokenizer)
    if _JSON not in checkpoint.files:
        return _read_without_json(checkpoint, config, settings)
    with reading(tokenizer.origin):
        is_gemma4 = _family(config).startswith(("gemma4", "embedding_gemma2"))
        vocabulary = read_tokenizer_json(tokenizer, is_gemma4=is_gemma4)
    if vocabulary.kind == "llama" and _SENTENCEPIECE in checkpoint.files:
        # The original has the true scores and types, unless the JSON has been extended since.
        original = read_sentencepiece_model(checkpoint.path_of(_SENTENCEPIECE))
        # Gemma's JSON renames some added tokens, and spells the byte token of a tab as a tab.
        bytes_ = {index for index, token in original.tokens.items() if token.kind == TokenType.BYTE}
        if _texts(original, bytes_.union(added)) == _texts(vocabulary, bytes_.union(added)):
            return replace(vocabulary, tokens=original.tokens)
    return vocabulary


def _read_without_json(checkpoint: Checkpoint, config: Document, settings: Document) -> Vocabulary:
    if _SENTENCEPIECE in checkpoint.files:
        return read_sentencepiece_model(checkpoint.path_of(_SENTENCEPIECE))
    if TEKKEN in checkpoint.files:
        return read_tekken(read_json(checkpoint, TEKKEN))
    if all(name in checkpoint.files for name in PLAIN_FILES):
        return read_plain_files(checkpoint, config, settings)
    raise ModelFileError(
        f"{checkpoint.origin} has no tokenizer; add the model's {_JSON} or {_SENTENCEPIECE}"
    )


def _texts(vocabulary: Vocabulary, but: Collection[int]) -> dict[int, str]:
    return {index: token.text for index, token in vocabulary.tokens.items() if index not in but}
