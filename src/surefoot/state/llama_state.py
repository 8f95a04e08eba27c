"""A sequence, saved.

`llama_state` is a container tagged "SFST", of: the model's identity, the tokens (i32), and the
engine's export of their cache. With pictures it has version 2: those follow (`saved_pictures.py`),
and their rows' tokens are negative. A cache entry is a container tagged "SFCE", of: `llama_state`,
`input_ids`, `scores` (f32), and the scores' rows and columns and the seed (u64 each).
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from surefoot.errors import SavedStateError
from surefoot.native.context import AdapterSet
from surefoot.native.handles import Floats
from surefoot.scheduler.cache.sequence import SavedSequence, common_prefix
from surefoot.scheduler.picture_rows import shown, unshown
from surefoot.scheduler.request import TokenArray
from surefoot.state import container, saved_pictures
from surefoot.state.identity import IDENTITY_BYTES, ModelIdentity, is_alias
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import reraise_interrupt

_STATE_TAG = b"SFST"
_STATE_SECTIONS = 3, 4  # By version.
_ENTRY_TAG = b"SFCE"
_ENTRY_NUMBERS = struct.Struct("<QQQ")


@dataclass(eq=False, repr=False)
class LlamaState:
    """What `Llama.save_state` gives. It fits the same model, on any device."""

    input_ids: TokenArray
    scores: Floats  # The last token's logits, or with `logits_all` every token's.
    n_tokens: int
    llama_state: bytes
    llama_state_size: int
    seed: int


LlamaState.__module__ = "surefoot"  # Pickles name it so, and internal modules may move.


def token_bytes(tokens: Sequence[int] | TokenArray) -> bytes:
    return np.asarray(tokens, "<i4").tobytes()


def state_of(saved: SavedSequence, identity: bytes, seed: int) -> LlamaState:
    pictures = [saved_pictures.bytes_of(saved.spans)] if saved.spans else []
    data = _packed(identity, token_bytes(saved.tokens), saved.cache, *pictures)
    ids = np.array(shown(saved.tokens, saved.spans) if pictures else saved.tokens, np.intc)
    return LlamaState(ids, saved.logits, len(ids), data, len(data), seed)


def identity_of(state: LlamaState) -> bytes:
    claimed = container.peek_first(_STATE_TAG, state.llama_state, IDENTITY_BYTES)
    return claimed or bytes(IDENTITY_BYTES)


def with_identity(state: LlamaState, identity: bytes) -> LlamaState:
    _, *rest = container.unpack(_STATE_TAG, state.llama_state, *_STATE_SECTIONS)
    return replace(state, llama_state=_packed(identity, *rest))


def sequence_of(
    state: LlamaState, identity: ModelIdentity, tokenizer: Tokenizer, adapters: AdapterSet = ()
) -> SavedSequence:
    """Callers may have changed the state's tokens, so its cache counts only while they agree."""
    if not isinstance(state, LlamaState):
        raise SavedStateError(f"A state must come from save_state(), not be a {type(state)}")
    owner, own_tokens, cache, *pictures = container.unpack(
        _STATE_TAG, state.llama_state, *_STATE_SECTIONS
    )
    if not identity.fits(bytes(owner)):
        if is_alias(bytes(owner)):
            raise SavedStateError(
                "The state may be from another model file: its own had been written to since it "
                "was loaded. Evaluate its tokens again"
            )
        raise SavedStateError(
            "The state was saved from another model file, or with other RoPE settings, adapter, "
            "cache types or kv_overrides"
        )
    tokens = tokenizer.checked(state.input_ids[: state.n_tokens])
    cached_tokens = _array(own_tokens, "<i4").tolist()
    tokens, spans = unshown(
        tokens, saved_pictures.spans_in(pictures[0], len(cached_tokens)) if pictures else ()
    )
    valid = common_prefix(tokens, cached_tokens)
    logits = np.asarray(state.scores, np.float32)
    if logits.shape[1:] != (tokenizer.size,) or len(logits) not in (0, 1, len(cached_tokens)):
        logits = np.empty((0, tokenizer.size), np.float32)
    elif tokens != cached_tokens:
        is_rewound = valid == len(tokens) and len(logits) == len(cached_tokens)
        logits = logits[: valid if is_rewound else 0]
    return SavedSequence(tokens, logits, cache, valid, adapters, spans)


def entry_of(state: LlamaState) -> bytes:
    scores = np.atleast_2d(np.asarray(state.scores, "<f4"))
    numbers = _ENTRY_NUMBERS.pack(*scores.shape, state.seed % 2**64)
    tokens = token_bytes(state.input_ids[: state.n_tokens])
    return container.pack(_ENTRY_TAG, state.llama_state, tokens, scores.tobytes(), numbers)


def state_in(entry: object) -> LlamaState:
    data, tokens, scores, numbers = container.unpack(_ENTRY_TAG, entry, 4)
    try:
        rows, columns, seed = _ENTRY_NUMBERS.unpack(numbers)
        logits = _array(scores, "<f4").reshape(rows, columns).astype(np.float32)
    except (struct.error, OverflowError, ValueError):
        reraise_interrupt()
        raise SavedStateError("The state is damaged: evaluate its tokens again") from None
    ids = _array(tokens, "<i4").astype(np.intc)
    return LlamaState(ids, logits, len(ids), bytes(data), len(data), seed)


def _packed(*sections: container.Bytes) -> bytes:
    return container.pack(_STATE_TAG, *sections, version=_STATE_SECTIONS.index(len(sections)) + 1)


def _array(data: memoryview, dtype: str) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]]:
    return np.frombuffer(data, dtype, len(data) // 4)
