"""A job that generates: its tokens, its text, and how it ended."""

from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

from surefoot.errors import GrammarError
from surefoot.grammar.matching import Constraints
from surefoot.native.context import Candidates, KeptLogits, Output, Row
from surefoot.native.handles import Floats
from surefoot.native.sampling import Draw, sample_candidates
from surefoot.scheduler.guide import Guide
from surefoot.scheduler.job import FinishReason, Job
from surefoot.scheduler.logprobs import ScoredToken, score_token
from surefoot.scheduler.picture_rows import shown
from surefoot.scheduler.request import Request
from surefoot.scheduler.sampling.sampler import TokenSampler
from surefoot.scheduler.speculation.guesser import Guesser, Offer, Terms
from surefoot.text.reply import ReplyText
from surefoot.text.tokenizer import Tokenizer

# A stream this far ahead of its reader pauses, since the reader may have left for good.
MOST_UNREAD_CHUNKS = 8


class Piece(NamedTuple):
    """Some of a reply's text, and the tokens that begin in it, if they are scored."""

    text: str
    scored: list[ScoredToken]
    starts: list[int]  # Where each of those begins in the whole reply, in characters.


class ReplyJob(Job):
    def __init__(
        self,
        request: Request,
        tokenizer: Tokenizer,
        constraints: Constraints,
        guesser: Guesser | None = None,
        *,
        interactive: bool = False,
    ) -> None:
        """An `interactive` one runs only as far as `allowed`, since its caller may add tokens
        after each one, and delivers end tokens too."""
        super().__init__(request, interactive=interactive)
        self.allowed = 1 if interactive else request.max_tokens
        self._tokenizer = tokenizer
        self._constraints = constraints
        self.guesser = guesser
        self.reasoning_tokens = 0
        self._guide, self._reply = self._fresh_text()
        # Building it checks the grammar.
        self._built_sampler: TokenSampler | None = TokenSampler(request, constraints, self._guide)
        self._next_output = Output.LOGITS
        self._read_chunks = self._read_characters = self._read_tokens = 0

    @property
    def unread_chunks(self) -> int:
        return len(self._reply.chunks) - self._read_chunks

    @property
    def wants_to_run(self) -> bool:
        paused = not self.awaited and self.unread_chunks >= MOST_UNREAD_CHUNKS
        return not self.done and not paused and len(self.request.delivered) < self.allowed

    @property
    def wants_every_output(self) -> bool:
        return self.sequence.keeps_all_logits or self._is_scoring_prompt

    @property
    def reusable(self) -> int:
        return len(self.request.scored_prompt) if self._is_scoring_prompt else super().reusable

    @property
    def stop_string(self) -> str | None:
        return self._reply.stop_string

    def has_news(self) -> bool:
        return len(self._reply.chunks) > self._read_chunks

    def read_chunk(self) -> Piece:
        if self.request.top_logprobs is not None:
            return self._read(1, to_end=False)
        self._read_chunks += 1
        return Piece(self._reply.chunks[self._read_chunks - 1], [], [])

    def read_rest(self) -> Piece:
        """Once it has finished. Tokens that lie within a stop string are no part of the reply."""
        return self._read(self.unread_chunks, to_end=not self._reply.stopped)

    def prepare(self, *, is_alone: bool) -> None:
        self.sequence.drop_guesses()
        self._next_output = Output.CANDIDATES if self._do_candidates_suffice else Output.LOGITS
        # Beside prompts, other rows' logits could take the place of its own before they are saved.
        self.output = Output.LOGITS if self.wants_saving and not is_alone else self._next_output

    def next_row(self) -> Row | None:
        request, sequence = self.request, self.sequence
        delivered = request.delivered
        is_next = len(delivered) > request.absorbed and request.length == sequence.cached + 1
        if self._guide and self._guide.matcher and self._next_output is Output.CANDIDATES:
            return None  # A call has begun since it was prepared.
        if is_next and not self.parked and not sequence.guesses and self.wants_to_run:
            return sequence.id, delivered[-1], sequence.cached, self._next_output
        return None

    def take_next(self, token: int, logits: Floats) -> None:
        self.sequence.record([token], logits)
        self._advance(logits[0])

    def take(self, tokens: list[int], outputs: Floats, guess_count: int) -> None:
        known, own = len(tokens) - guess_count, outputs[:-guess_count] if guess_count else outputs
        if self._is_scoring_prompt:
            self._score_prompt(own)
        self.sequence.record(tokens[:known], own)
        if guess_count:
            self.sequence.guesses = list(zip(tokens[known:], outputs[len(own) :], strict=True))
        if self.backlog == 0:
            self._advance(own[-1])

    def offer_guesses(self, terms: Terms) -> Offer | None:
        request, sequence = self.request, self.sequence
        if self.guesser is None or self._is_scoring_prompt:
            return None
        if request.spans and sequence.cached < request.spans[-1].end:
            return None  # A wrong guess, or a predictor, would go over the picture's rows again.
        length = request.length
        most = min(
            terms.most_rows - (length - sequence.cached),
            request.max_tokens - len(request.delivered) - 1,
            sequence.capacity - length,
        )
        if most <= 0:
            return None
        try:
            forced = matcher.forced_tokens if (matcher := self._sampler.matcher) else None
            return self.guesser.offer(sequence, most, terms, forced)
        except BaseException as error:
            self.fail(error)
            return None

    def use_guess(self) -> bool:
        if isinstance(self.sequence.guesses[0][1], KeptLogits) and self._sampler.matcher:
            self.sequence.drop_guesses()  # A call has begun, and its mask needs all the logits.
            return False
        logits = self.sequence.confirm(self.request.tokens(self.sequence.cached))
        if isinstance(logits, KeptLogits):
            self._deliver(sample_candidates(logits.candidates, [self.draw()], [logits.row])[0])
        elif logits is not None:
            self._advance(logits)
        return logits is not None

    def draw(self) -> Draw:
        """How to choose its next token from candidates."""
        return self._sampler.draw()

    def take_drawn(
        self, tokens: list[int], logits: KeptLogits, drawn: int, guess_count: int
    ) -> None:
        """As `take`, with only candidates. The guesses' rows follow that of `logits`."""
        known = len(tokens) - guess_count
        self.sequence.record(tokens[:known], logits)
        if guess_count:
            self.sequence.guesses = [
                (token, KeptLogits(logits.candidates, row))
                for row, token in enumerate(tokens[known:], logits.row + 1)
            ]
        self._deliver(drawn)

    def drop_sampler(self) -> None:
        """A grammar's state is large, and is rebuilt from the request when it is next needed."""
        self._built_sampler = None

    def recover(self) -> None:
        if not self.done:
            self.attach(self.sequence)
            self.rebuild()

    def rebuild(self) -> None:
        """From the tokens that the request has delivered, here or in another process."""
        guide, reply = self._fresh_text()
        thought = sum(self._push(guide, reply, token) for token in self.request.delivered)
        self._guide, self._reply, self.reasoning_tokens = guide, reply, thought
        self.drop_sampler()
        if self.request.delivered:
            self._finish_if_complete()

    @property
    def _sampler(self) -> TokenSampler:
        if self._built_sampler is None:
            self._built_sampler = TokenSampler(self.request, self._constraints, self._guide)
        return self._built_sampler

    @property
    def _do_candidates_suffice(self) -> bool:
        request = self.request
        return (
            self.sequence.gives_candidates
            and not self.wants_every_output
            and request.stopping_criteria is None
            and request.top_logprobs is None
            and self._sampler.do_candidates_suffice
        )

    @property
    def _is_scoring_prompt(self) -> bool:
        request = self.request
        return request.scores_prompt and len(request.scored_prompt) < len(request.prompt) - 1

    def _score_prompt(self, logits: Floats) -> None:
        request, start = self.request, self.sequence.cached
        for place in range(len(request.scored_prompt), start + len(logits)):
            if place + 1 < len(request.prompt):
                [token] = shown([request.prompt[place + 1]], request.spans)
                top_count = request.top_logprobs or 0
                request.scored_prompt.append(score_token(token, logits[place - start], top_count))

    def _advance(self, logits: Floats) -> None:
        """Given the logits that follow all of the request's tokens."""
        request = self.request
        if request.stopping_criteria is not None and request.stopping_criteria(
            request.input_ids(), logits.copy()
        ):
            self._finish("stop")
            return
        self._deliver(self._sampler.choose(logits), logits)

    def _deliver(self, token: int, logits: Floats | None = None) -> None:
        request = self.request
        if request.on_token is not None:
            request.on_token(request.prompt)
        is_end = token in request.end_tokens
        if is_end and not self.interactive:
            self._finish_checked(self._tokenizer.piece(token, special=True))
            return
        if logits is not None and request.top_logprobs is not None:
            scored = score_token(token, logits, request.top_logprobs)
            request.scored[len(request.delivered) :] = [scored]
        if request.grammar is not None and not is_end:
            self._sampler.accept(token)
        request.delivered.append(token)
        self.reasoning_tokens += self._push(self._guide, self._reply, token)
        self._finish_if_complete()

    def _fresh_text(self) -> tuple[Guide | None, ReplyText]:
        request = self.request
        guide = request.guide(self._constraints, request.end_tokens) if request.guide else None
        return guide, ReplyText(request.stop, request.turn_ends, guide)

    def _push(self, guide: Guide | None, reply: ReplyText, token: int) -> bool:
        """Says whether the token is part of a thought."""
        was_thinking = guide is not None and guide.is_thinking
        if guide:
            guide.accept(token)
        piece = self._tokenizer.piece(token, special=token in self.request.shown_tokens)
        reply.push(piece, b"" if piece else self._tokenizer.piece(token, special=True))
        return was_thinking or (guide is not None and guide.is_thinking)

    def _finish_if_complete(self) -> None:
        request = self.request
        if self.interactive:
            if request.grammar is not None and request.delivered[-1] in request.end_tokens:
                self._finish_checked()
        elif self._reply.stopped or (self._guide and self._guide.is_over):
            self._finish("stop")
        elif request.grammar is not None and self._sampler.is_complete:
            self._finish_checked()
        elif len(request.delivered) >= request.max_tokens:
            self._finish("length")

    def _finish_checked(self, end_name: bytes = b"") -> None:
        """A grammar cannot hold a reply to all that a schema asks."""
        self._reply.flush(end_name)
        if self.request.grammar is not None and not self._reply.stopped:
            try:
                self.request.grammar.check_reply("".join(self._reply.chunks))
            except GrammarError as error:
                self.error = error
                return
        self._finish("stop")

    def _finish(self, reason: FinishReason) -> None:
        self._reply.flush()
        self.finish_reason = "stop" if self._reply.stopped else reason

    def _read(self, chunk_count: int, *, to_end: bool) -> Piece:
        reply, first = self._reply, self._read_tokens
        text = "".join(reply.chunks[self._read_chunks : self._read_chunks + chunk_count])
        self._read_chunks += chunk_count
        if self.request.top_logprobs is None:
            return Piece(text, [], [])
        self._read_characters += len(text)
        starts = reply.token_starts
        end = len(starts) if to_end else bisect_left(starts, self._read_characters)
        self._read_tokens = end
        return Piece(text, self.request.scored[first:end], starts[first:end])


# A job, its tokens in a step, and how many of the last are guesses.
Evaluated = tuple[ReplyJob, list[int], int]


def take_candidates(evaluated: list[Evaluated], rows: Candidates) -> None:
    """Each job gave one of the rows, and one for each guess. One call samples all their first."""
    *places, count = accumulate((1 + guess_count for _, _, guess_count in evaluated), initial=0)
    draws = [job.draw() for job, _, _ in evaluated]
    drawn = sample_candidates(rows, draws, places if count > len(places) else None)
    for (job, tokens, guess_count), place, token in zip(evaluated, places, drawn, strict=True):
        try:
            job.take_drawn(tokens, KeptLogits(rows, place), token, guess_count)
        except BaseException as error:
            job.fail(error)
