"""Turning a checkpoint's tokenizer files into GGUF's `tokenizer.*` metadata."""

import warnings
from dataclasses import replace

from gguf import TokenType

from surefoot.errors import ModelFileError, ModelWarning
from surefoot.store.checkpoint import Checkpoint
from surefoot.store.conversion.documents import Document, read_json, reading
from surefoot.store.conversion.layout import Metadata
from surefoot.store.conversion.vocabulary.chat_templates import chat_template_metadata
from surefoot.store.conversion.vocabulary.sentencepiece_model import read_sentencepiece_model
from surefoot.store.conversion.vocabulary.special_tokens import special_token_metadata
from surefoot.store.conversion.vocabulary.tokenizer_json import read_tokenizer_json
from surefoot.store.conversion.vocabulary.tokens import SPACE_MARK, Token, Vocabulary
from surefoot.store.conversion.vocabulary.wordpiece import is_wordpiece, read_wordpiece

_JSON = "tokenizer.json"
_SENTENCEPIECE = "tokenizer.model"
# Far beyond any real vocabulary, and it keeps a damaged config from sizing a huge table.
_MOST_ROWS = 1 << 22


def vocabulary_metadata(checkpoint: Checkpoint, config: Document, rows: int) -> Metadata:
    """Describe exactly `rows` tokens: one for each row of the embedding."""
    settings = read_json(checkpoint, "tokenizer_config.json")
    tokenizer = read_json(checkpoint, _JSON)
    vocabulary = _read_base(checkpoint, settings, tokenizer)
    if rows > _MOST_ROWS or not all(i in range(rows) for i in vocabulary.tokens):
        raise ModelFileError(
            f"The {len(vocabulary.tokens)} tokens of {checkpoint.origin} do not suit its "
            f"vocab_size of {rows}; take the tokenizer and config.json from the same model"
        )
    tokens = _with_added(vocabulary, _added_tokens(checkpoint, settings, tokenizer), rows)
    special: Metadata = {}
    if not vocabulary.is_wordpiece:  # Its special tokens have other roles, and come with it.
        special = special_token_metadata(checkpoint, config, settings, tokenizer, tokens)
    # tokenizer.json may list <unk> as just another special token. Some configs name EOS for it.
    unknown = special.get("unknown_token_id")
    if vocabulary.is_sentencepiece and isinstance(unknown, int) and tokens[unknown].text == "<unk>":
        tokens[unknown] = replace(tokens[unknown], kind=TokenType.UNKNOWN)
    table = [tokens.get(i) or Token(f"[PAD{i}]", TokenType.UNUSED) for i in range(rows)]

    metadata = vocabulary.metadata | {
        "tokens": [token.text for token in table],
        "token_type": [int(token.kind) for token in table],
        **special,
    }
    if vocabulary.is_sentencepiece:
        metadata["scores"] = [token.score for token in table]
        # Only transformers' Llama classes let this setting overrule the tokenizer's own file.
        adds_space = settings.optional("add_prefix_space", bool)
        if adds_space is not None and "Llama" in (settings.optional("tokenizer_class", str) or ""):
            metadata["add_space_prefix"] = adds_space
    prefixed = {f"tokenizer.ggml.{key}": value for key, value in metadata.items()}
    return prefixed | chat_template_metadata(checkpoint, settings)


def _read_base(checkpoint: Checkpoint, settings: Document, tokenizer: Document) -> Vocabulary:
    if is_wordpiece(checkpoint, tokenizer):
        return read_wordpiece(checkpoint, settings, tokenizer)
    has_model = _SENTENCEPIECE in checkpoint.files
    if _JSON not in checkpoint.files:
        if has_model:
            return read_sentencepiece_model(checkpoint.path_of(_SENTENCEPIECE))
        raise ModelFileError(
            f"{checkpoint.origin} has no tokenizer; add the model's {_JSON} or {_SENTENCEPIECE}"
        )
    with reading(tokenizer.origin):
        vocabulary = read_tokenizer_json(tokenizer)
    if vocabulary.is_sentencepiece and has_model:
        # The original has the true scores and types, unless the JSON has been extended since.
        original = read_sentencepiece_model(checkpoint.path_of(_SENTENCEPIECE))
        if _texts(original) == _texts(vocabulary):
            return replace(vocabulary, tokens=original.tokens)
    return vocabulary


def _texts(vocabulary: Vocabulary) -> dict[int, str]:
    return {index: token.text for index, token in vocabulary.tokens.items()}


def _added_tokens(
    checkpoint: Checkpoint, settings: Document, tokenizer: Document
) -> dict[int, Token]:
    """Each generation of transformers keeps them in another file; later files here win."""
    oldest = read_json(checkpoint, "added_tokens.json")
    with reading(oldest.origin):
        added = {int(i): _added_token({"content": text}) for text, i in oldest.fields.items()}
    with reading(tokenizer.origin):
        for entry in tokenizer.optional("added_tokens", list) or []:
            added[int(entry["id"])] = _added_token(entry)
    with reading(settings.origin):
        for index, entry in settings.section("added_tokens_decoder").fields.items():
            added[int(index)] = _added_token(entry)
    return added


def _added_token(entry: dict[str, object]) -> Token:
    text = entry["content"]
    if not isinstance(text, str):
        raise TypeError("an added token is no string")
    return Token(text, TokenType.CONTROL if entry.get("special") else TokenType.USER_DEFINED)


def _with_added(vocabulary: Vocabulary, added: dict[int, Token], rows: int) -> dict[int, Token]:
    tokens = dict(vocabulary.tokens)
    for index, token in added.items():
        if index not in range(rows):
            message = f"The added token {token.text!r} has no embedding and is left out"
            warnings.warn(message, ModelWarning, stacklevel=2)
        elif index in tokens and tokens[index].kind in (TokenType.UNKNOWN, TokenType.CONTROL):
            tokens[index] = replace(tokens[index], text=token.text)
        else:
            tokens[index] = token
    if vocabulary.is_sentencepiece:
        # Readers match and print user-defined tokens as they are spelled.
        for index, token in tokens.items():
            if token.kind == TokenType.USER_DEFINED:
                tokens[index] = replace(token, text=token.text.replace(SPACE_MARK, " "))
    return tokens
