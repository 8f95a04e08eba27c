"""The ways to run a request: for its reply, token by token, or only to evaluate a prompt."""

import sys
from collections.abc import Generator, Iterable

from surefoot.errors import InvalidArgumentError, StateError, UnsupportedFeatureError
from surefoot.grammar.matching import Constraints
from surefoot.native.context import AdapterSet
from surefoot.native.handles import Floats
from surefoot.native.sampling import Sampling
from surefoot.scheduler.cache.sequence import SavedSequence, Sequence, common_prefix
from surefoot.scheduler.job import Job
from surefoot.scheduler.picture_rows import Spans, spans_over, unshown
from surefoot.scheduler.reply_job import ReplyJob
from surefoot.scheduler.request import Request, check_length
from surefoot.scheduler.sampling.sampler import TokenSampler
from surefoot.scheduler.scheduler import Scheduler
from surefoot.scheduler.speculation.drafts import Draft, Drafter, DrafterDraft, PredictorDraft
from surefoot.scheduler.speculation.guesser import Guesser
from surefoot.text.tokenizer import Tokenizer

TokenStream = Generator[int, Iterable[int] | None, None]

_WHEN_FULL = "generation has filled the context, so stop sooner"


class _Replay(Job):
    """Evaluates the default sequence's last token again, without disturbing a job that has it."""

    is_private = copies_default = True


class Runner:
    def __init__(self, scheduler: Scheduler, tokenizer: Tokenizer, *, speculates: bool) -> None:
        """Unless it `speculates`, only a drafter guesses."""
        self.scheduler = scheduler
        self._speculates = speculates
        self._tokenizer = tokenizer
        self._constraints = Constraints(tokenizer)
        self._context_length = scheduler.context.context_length

    def require_generation(self) -> None:
        if not self.scheduler.context.has_logits:
            raise UnsupportedFeatureError(
                "This is an embedding model, which cannot generate text: choose a language model, "
                "or call embed()"
            )
        if not self.scheduler.context.is_causal:
            raise UnsupportedFeatureError(
                "The model attends both ways, so it can embed text but not generate it: load it "
                "with attention_type=0"
            )

    def with_held_pictures(self, tokens: list[int]) -> tuple[list[int], Spans]:
        """Programs carry on from the default sequence's `input_ids`, and mean its pictures too."""
        default = self.scheduler.default
        if not (spans := default.whole_pictures()[1]):
            return tokens, ()
        return unshown(tokens, spans_over(spans, 0, common_prefix(tokens, default.shown_tokens())))

    def reply_job(self, request: Request, drafter: Drafter | None = None) -> ReplyJob:
        """Checks the request now, so that a stream fails where it is made, not where it is read."""
        self.require_generation()
        check_length(request.length, self._context_length, spare=1, spans=request.spans)
        room = self._context_length - request.length
        request.max_tokens = min(request.max_tokens, room) if request.max_tokens > 0 else room
        return self._reply_job(request, drafter)

    def run(self, job: Job) -> None:
        with self.scheduler.running(job):
            self.scheduler.wait(job)

    def stream_tokens(self, request: Request, drafter: Drafter | None = None) -> TokenStream:
        """Goes on past end tokens, until a criterion or a grammar ends it or the context fills."""
        self.require_generation()
        earlier = len(self.scheduler.default.tokens) if request.appends else 0
        check_length(earlier + request.length, self._context_length)
        request.max_tokens = sys.maxsize
        return self._tokens_of(self._reply_job(request, drafter, interactive=True))

    def evaluate(self, tokens: list[int]) -> None:
        """Appends to the default sequence."""
        self.require_generation()
        if tokens:
            self.append(tokens, self.scheduler.adapters)

    def append(self, tokens: list[int], adapters: AdapterSet) -> None:
        """Those before them are evaluated again if they were with other adapters."""
        request = Request(tokens, max_tokens=0, appends=True, adapters=adapters)
        self.run(Job(request, interactive=True))

    def default_with_logits(self) -> Sequence:
        """The default sequence, once it has any logits that a reply left on the GPU."""
        scheduler = self.scheduler
        while scheduler.default.awaits_logits:
            if request := scheduler.fetch_default_logits():
                self._replay(request)
        return scheduler.default

    def save(self) -> SavedSequence:
        self.default_with_logits()
        return self.scheduler.save_default()

    def restore(self, saved: SavedSequence) -> None:
        """Replaces the default sequence. Logits that the state lacks are computed again."""
        self.require_generation()
        if saved.tokens:
            check_length(len(saved.tokens), self._context_length, advice="the state is too long")
        if self.scheduler.default.can_restore(saved):
            self.scheduler.restore_default(saved)
        else:
            self.scheduler.truncate_default(0)
            request = Request(
                saved.tokens, max_tokens=0, adapters=saved.adapters, spans=saved.spans
            )
            self.run(Job(request, interactive=True))

    def sample(self, request: Request, index: int | None) -> int:
        """Chooses what follows the default sequence's token at `index`, by default its last."""
        self.require_generation()
        tokens, logits = self._logits_at(index, request.adapters)
        request.delivered = tokens  # So that the penalties count them.
        return TokenSampler(request, self._constraints, is_grammar_new=True).choose(logits)

    def draft(self, tokens: list[int], count: int) -> list[int]:
        """This model's own greedy continuation, as guesses for a larger model."""
        if len(tokens) >= self._context_length or max(tokens) >= self._tokenizer.size:
            return []
        greedy = Sampling(seed=0, temperature=0)
        request = Request(tokens, count, greedy, end_tokens=self._tokenizer.end_tokens)
        request.adapters = self.scheduler.adapters
        job = self.reply_job(request)
        job.guesser = None  # It would index the whole text for a few tokens.
        self.run(job)
        return request.delivered

    def _reply_job(
        self, request: Request, drafter: Drafter | None, *, interactive: bool = False
    ) -> ReplyJob:
        draft, guesser = self._draft(drafter), None
        if draft or self._speculates:
            guesser = Guesser(request, draft, looks_up=self._speculates)
        return ReplyJob(
            request, self._tokenizer, self._constraints, guesser, interactive=interactive
        )

    def _draft(self, drafter: Drafter | None) -> Draft | None:
        if drafter:
            return DrafterDraft(drafter, self._tokenizer)
        return PredictorDraft() if self.scheduler.context.has_predictor else None

    def _replay(self, request: Request) -> None:
        self.run(job := _Replay(request, interactive=True))
        self.scheduler.between_steps(lambda: self.scheduler.default.adopt_logits(job.sequence))

    def _logits_at(self, index: int | None, adapters: AdapterSet) -> tuple[list[int], Floats]:
        def look() -> tuple[list[int], Floats]:
            return self.scheduler.default.shown_tokens(), self.scheduler.default.known_logits()

        self.default_with_logits()
        tokens, logits = self.scheduler.between_steps(look)
        if not tokens:
            raise StateError("There is nothing to sample from: call eval() first")
        if not len(logits) or self.scheduler.default.adapters != adapters:
            self.append([], adapters)  # It was rewound, or the adapters have changed.
            return self._logits_at(index, adapters)
        index = -1 if index is None else index
        back = len(tokens) - index if index >= 0 else -index
        if not 1 <= back <= len(logits):
            raise InvalidArgumentError(
                f"idx={index} is not one of the last {len(logits)} of the {len(tokens)} tokens "
                "that were evaluated. Only with logits_all=True are the earlier ones' logits kept"
            )
        return tokens[: len(tokens) - back + 1], logits[-back].copy()

    def _tokens_of(self, job: ReplyJob) -> TokenStream:
        request = job.request
        with self.scheduler.running(job):
            while True:
                self.scheduler.wait(job, until=lambda: len(request.delivered) == job.allowed)
                if len(request.delivered) < job.allowed:
                    return
                if (added := (yield request.delivered[-1])) is not None:
                    request.extend(self._tokenizer.checked(added))
                check_length(request.length, self._context_length, advice=_WHEN_FULL)
                job.allowed += 1
