"""Published byte-level vocabularies, for the files that do not say how theirs was trained.

Each is known by ordinary tokens at their ids, which a fine-tune leaves alone when it adds tokens or
renames reserved ones.
"""

from collections.abc import Mapping
from typing import NamedTuple

from surefoot.native.vocabulary import Vocabulary


class KnownVocabulary(NamedTuple):
    pre_tokenizer: str
    landmarks: Mapping[int, bytes]
    bos: bytes | None = None  # What starts every text, if anything does.
    nfc: bool = False


_CL100K = {49999: b" Witness", 99994: b" Burnett"}
_DEEPSEEK_BOS = "<\uff5cbegin\u2581of\u2581sentence\uff5c>".encode()

LLAMA3 = KnownVocabulary("llama-bpe", {**_CL100K, 126917: b" srdce"}, b"<|begin_of_text|>")

# One that extends another comes before it.
_KNOWN = (
    LLAMA3,
    KnownVocabulary("dbrx", _CL100K),  # Phi-4, Granite 4 and OLMo 2
    KnownVocabulary("gpt-4o", {99000: b" Savannah", 198999: b" hitters"}),  # gpt-oss and Phi-4 mini
    KnownVocabulary("qwen2", {74993: b" Gloria", 143934: b" noktas"}, nfc=True),  # Up to Qwen 3
    KnownVocabulary("qwen35", {95723: b" Conveyor", 246806: b" innow"}, nfc=True),
    KnownVocabulary("tekken", {64997: b" Benef", 130985: b" przet"}, b"<s>"),
    KnownVocabulary("smollm", {23999: b" persuade", 49000: b" Antim"}),
    KnownVocabulary("gpt-2", {24999: b" Strategic", 50000: b" grids"}),
    KnownVocabulary("roberta-bpe", {24996: b" debating", 49999: b" tradem"}),
    KnownVocabulary("refact", {23983: b" twitter", 48986: b" mergeFrom"}),  # StarCoder, Granite 3
    KnownVocabulary("starcoder", {23968: b" twitter", 48999: b" fifty"}),  # StarCoder 2
    KnownVocabulary("deepseek-llm", {48999: b" cooled", 98996: b" redraw"}, _DEEPSEEK_BOS),
    KnownVocabulary("deepseek-coder", {14978: b" neglect", 31000: b" estable"}, _DEEPSEEK_BOS),
    KnownVocabulary("deepseek-v3", {62999: b" eyebrows", 126995: b" Langer"}, _DEEPSEEK_BOS),
    KnownVocabulary("mpt", {24998: b" retal", 50000: b" Playing"}, nfc=True),  # GPT-NeoX's
    KnownVocabulary("falcon", {32000: b" statewide", 65000: b" plating"}),
    KnownVocabulary(
        "command-r", {126994: b" estatales", 254000: b" docencia"}, b"<BOS_TOKEN>", nfc=True
    ),
)


def recognise(vocabulary: Vocabulary) -> KnownVocabulary | None:
    for known in _KNOWN:
        if all(
            token < vocabulary.size and vocabulary.piece(token) == piece
            for token, piece in known.landmarks.items()
        ):
            return known
    return None
