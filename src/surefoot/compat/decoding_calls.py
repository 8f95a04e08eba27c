"""llama.cpp's C functions for decoding, for one sequence: the one that `Llama.eval` extends."""

import weakref

import numpy as np

from surefoot.compat.facade import Facade
from surefoot.compat.handles import ContextHandle, owner
from surefoot.errors import InvalidArgumentError, StateError, UnsupportedFeatureError
from surefoot.native.c_values import FloatPointer, Int8, Int32, float_pointer, integer
from surefoot.native.handles import Floats

__all__ = [
    "llama_batch",
    "llama_batch_free",
    "llama_batch_init",
    "llama_decode",
    "llama_get_logits",
    "llama_get_logits_ith",
    "llama_get_memory",
    "llama_memory_clear",
    "llama_memory_seq_rm",
]

# The rows that each model's last batch asked for.
_last_logits: weakref.WeakKeyDictionary[Facade, Floats] = weakref.WeakKeyDictionary()


class llama_batch:
    """Arrays in place of C's pointers, so that a write out of bounds raises."""

    def __init__(self, size: int) -> None:
        self.n_tokens = 0
        self.token, self.pos, self.n_seq_id = ((Int32 * size)() for _ in range(3))
        self.seq_id = (Int32 * 1 * size)()
        self.logits = (Int8 * size)()


def llama_batch_init(n_tokens: int, embd: int, n_seq_max: int, /) -> llama_batch:
    if integer(embd):
        raise UnsupportedFeatureError("A batch holds tokens, not embeddings: embd must be 0")
    return llama_batch(integer(n_tokens))


def llama_batch_free(batch: llama_batch, /) -> None:
    """Does nothing: Python frees a batch."""


def llama_decode(ctx: ContextHandle, batch: llama_batch, /) -> int:
    """Gives 0, or raises."""
    llm, count = owner(ctx, ContextHandle), integer(batch.n_tokens)
    if not 0 < count <= len(batch.token):
        raise InvalidArgumentError(f"n_tokens must be from 1 to {len(batch.token)}, not {count}")
    _check_sequence(max(ids[0] for ids in batch.seq_id[:count]))
    start, tokens = llm.n_tokens, batch.token[:count]
    if batch.pos[:count] != list(range(start, start + count)):
        raise InvalidArgumentError(
            f"The batch's positions must count up from {start}, where the sequence ends"
        )
    wanted = np.flatnonzero(batch.logits[:count])
    if llm.core_model.scheduler.default.keeps_all_logits:
        llm.eval(tokens)
        logits = llm.scores[start + wanted]
    else:
        logits = np.empty((len(wanted), llm.core_model.tokenizer.size), np.float32)
        for row, index in enumerate(wanted):
            llm.eval(tokens[llm.n_tokens - start : index + 1])
            logits[row] = llm.scores[-1]
        llm.eval(tokens[llm.n_tokens - start :])
    _last_logits[llm] = logits
    return 0


def llama_get_logits(ctx: ContextHandle, /) -> FloatPointer:
    """A row for each token of the last batch whose `logits` was set."""
    logits = _last_logits.get(owner(ctx, ContextHandle))
    if logits is None or not len(logits):
        raise StateError("No llama_decode() has asked for logits. Those of eval() are in `scores`")
    return float_pointer(logits)


def llama_get_logits_ith(ctx: ContextHandle, i: int, /) -> FloatPointer:
    """Only -1, for the last token that was evaluated."""
    llm = owner(ctx, ContextHandle)
    if integer(i) != -1:
        raise UnsupportedFeatureError("Only row -1 is offered. Earlier tokens' are in `scores`")
    if not len(logits := llm.core_model.runner.default_with_logits().known_logits()):
        raise StateError("There are no logits: call eval() first")
    return float_pointer(logits[-1].copy())


def llama_get_memory(ctx: ContextHandle, /) -> ContextHandle:
    return ContextHandle(owner(ctx, ContextHandle))


def llama_memory_clear(mem: ContextHandle, data: bool, /) -> None:
    owner(mem, ContextHandle).n_tokens = 0


def llama_memory_seq_rm(mem: ContextHandle, seq_id: int, p0: int, p1: int, /) -> bool:
    """Only the end of the sequence can be removed. For any other part, gives False."""
    _check_sequence(integer(seq_id))
    llm, start, end = owner(mem, ContextHandle), max(0, integer(p0)), integer(p1)
    if 0 <= end < llm.n_tokens:
        return end <= start
    llm.n_tokens = min(start, llm.n_tokens)
    return True


def _check_sequence(seq_id: int) -> None:
    if seq_id > 0:
        raise UnsupportedFeatureError(
            "The low-level calls have only sequence 0: use Llama.batch(), or threads, for more"
        )
