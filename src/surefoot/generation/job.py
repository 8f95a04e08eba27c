"""A request while it runs: its sequence, its text, and how it ended."""

from typing import Literal

import numpy as np

from surefoot.errors import InvalidArgumentError
from surefoot.generation.request import Request
from surefoot.generation.sequence import Sequence, common_prefix
from surefoot.native.handles import Floats
from surefoot.native.sampling import Sampler
from surefoot.text.reply import ReplyText
from surefoot.text.tokenizer import Tokenizer

FinishReason = Literal["stop", "length"]

# A stream this far ahead of its reader pauses, since the reader may have left for good.
MOST_UNREAD_CHUNKS = 8


class Job:
    def __init__(
        self, request: Request, tokenizer: Tokenizer, *, interactive: bool = False
    ) -> None:
        """An `interactive` job takes over the default sequence, and runs only as far as `allowed`,
        since its caller may add tokens after each one."""
        self.request = request
        self.interactive = interactive
        self.allowed = 1 if interactive else request.max_tokens
        self.reply = ReplyText(request.stop)
        self.finish_reason: FinishReason | None = None
        self.error: Exception | None = None
        self.read_chunks = 0
        self.awaited = True  # False while its caller is away, between two reads.
        self.abandoned = False
        self.parked = False  # It gave up its cache, and waits for room.
        self.sequence: Sequence
        self._tokenizer = tokenizer
        self._sampler = Sampler(request.sampling)

    @property
    def done(self) -> bool:
        return self.finish_reason is not None or self.error is not None or self.abandoned

    @property
    def unread_chunks(self) -> int:
        return len(self.reply.chunks) - self.read_chunks

    @property
    def wants_to_run(self) -> bool:
        paused = not self.awaited and self.unread_chunks >= MOST_UNREAD_CHUNKS
        return not self.done and not paused and len(self.request.delivered) < self.allowed

    @property
    def backlog(self) -> int:
        """How many tokens must be evaluated before the next can be chosen."""
        return self.request.length - self.sequence.cached

    def attach(self, sequence: Sequence) -> None:
        """Keeps what the sequence shares with the request, short of the token that gives logits."""
        self.sequence = sequence
        request = self.request
        if request.appends:
            request.prompt, request.appends = sequence.tokens + request.prompt, False
            shared = len(sequence.tokens)
        else:
            shared = common_prefix(sequence.tokens, request.tokens())
        sequence.truncate(min(shared, request.length - 1))

    def advance(self, logits: Floats) -> None:
        """Given the logits that follow all of the request's tokens."""
        request = self.request
        if request.max_tokens == 0:
            self._finish("length")
        elif self._caller_stops(logits) or (token := self._choose(logits)) in request.end_tokens:
            self._finish("stop")
        else:
            request.delivered.append(token)
            self.reply.push(self._tokenizer.piece(token))
            self._finish_if_complete()

    def recover(self) -> None:
        """After an interrupt at any point in a step, rebuilds the rest from the request."""
        if self.done:
            return
        reply = ReplyText(self.request.stop)
        for token in self.request.delivered:
            reply.push(self._tokenizer.piece(token))
        self.reply = reply
        self.attach(self.sequence)
        if self.request.delivered:
            self._finish_if_complete()

    def _finish_if_complete(self) -> None:
        if self.reply.stopped:
            self._finish("stop")
        elif len(self.request.delivered) >= self.request.max_tokens:
            self._finish("length")

    def _finish(self, reason: FinishReason) -> None:
        self.reply.flush()
        self.finish_reason = reason

    def _caller_stops(self, logits: Floats) -> bool:
        if (criteria := self.request.stopping_criteria) is None:
            return False
        return criteria(np.array(self.request.tokens(), np.intc), logits.copy())

    def _choose(self, logits: Floats) -> int:
        request = self.request
        if request.logit_bias or request.logits_processor is not None:
            logits = _with_forced_tokens(self._process(logits.copy()))
        count = len(request.delivered)
        start = 0 if request.penalty_window < 0 else max(0, count - request.penalty_window)
        return self._sampler.sample(logits, request.delivered[start:], count)

    def _process(self, logits: Floats) -> Floats:
        request = self.request
        for token, bias in request.logit_bias.items():
            logits[token] += bias
        if request.logits_processor is None:
            return logits
        result = request.logits_processor(np.array(request.tokens(), np.intc), logits)
        processed = np.array(result, np.float32).reshape(-1)
        if processed.size != logits.size:
            raise InvalidArgumentError(
                f"A logits processor must return {logits.size} scores, not {processed.size}"
            )
        return processed


def _with_forced_tokens(logits: Floats) -> Floats:
    """Infinity bans every other token. A NaN is the maximum, so the sampler still finds it."""
    if logits.max() != np.inf:
        return logits
    return np.where(logits == np.inf, 0, -np.inf).astype(np.float32)
