"""Reading Mistral's tekken.json, which ranks strings of bytes and lists no merges."""

import base64

from gguf import TokenType

from surefoot.convert.documents import Document, reading
from surefoot.convert.vocabulary.byte_level import (
    byte_level_vocabulary,
    pre_tokenizer_name,
)
from surefoot.convert.vocabulary.tokens import MOST_TOKENS, Token, Vocabulary

TEKKEN = "tekken.json"

# Early files do not list their special tokens.
_FIRST_SPECIAL_TOKENS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] "
    "[/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] "
    "[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)

# GGUF writes each byte that is not visible in Latin-1 as a character from 256 on.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_STAND_INS = {byte: 256 + index for index, byte in enumerate(_INVISIBLE)}


def read_tekken(tekken: Document) -> Vocabulary:
    config = tekken.section("config")
    size = config.count("default_vocab_size", most=MOST_TOKENS)
    special_count = config.count("default_num_special_tokens", most=size)
    pre_tokenizer = pre_tokenizer_name(tekken, [config.optional("pattern", str) or ""], True)
    with reading(tekken.origin):
        listed = [str(entry["token_str"]) for entry in tekken.fields.get("special_tokens") or []]
        texts = [
            base64.b64decode(entry["token_bytes"]).decode("latin-1").translate(_STAND_INS)
            for entry in tekken.fields["vocab"][: size - special_count]
        ]
    names = dict(enumerate(listed or _FIRST_SPECIAL_TOKENS.split()))
    special = [
        Token(names.get(i, f"<SPECIAL_{i}>"), TokenType.CONTROL) for i in range(special_count)
    ]
    tokens = dict(enumerate([*special, *map(Token, texts)]))
    return byte_level_vocabulary(tokens, _merges(texts), pre_tokenizer)


def _merges(texts: list[str]) -> list[tuple[str, str]]:
    """Any two tokens that spell a third may join, in the order of that one's rank."""
    ranks = {text: rank for rank, text in enumerate(texts)}
    merges = []
    for text in texts:
        cuts = ((text[:at], text[at:]) for at in range(1, len(text)))
        pairs = [(left, right) for left, right in cuts if left in ranks and right in ranks]
        merges += sorted(pairs, key=lambda pair: ranks[pair[0]])
    return merges
