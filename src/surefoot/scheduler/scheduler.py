"""The one generation loop. It has no thread: whoever waits for a request steps them all."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar, cast

from surefoot import errors
from surefoot.native.context import AdapterSet, Context, ImageRows, Output, Outputs, Row
from surefoot.scheduler import admission
from surefoot.scheduler.adapter_turns import AdapterTurns
from surefoot.scheduler.batching import Batcher, Chunk
from surefoot.scheduler.cache.sequence import SavedSequence, Sequence
from surefoot.scheduler.encoder import Encoder
from surefoot.scheduler.failover import Failover
from surefoot.scheduler.job import Job
from surefoot.scheduler.picture_rows import cut_picture, span_cut_at
from surefoot.scheduler.reply_job import Evaluated, ReplyJob, take_candidates
from surefoot.scheduler.request import Request, check_length
from surefoot.scheduler.sequence_pool import SequencePool
from surefoot.scheduler.speculator import Speculator, extended, reply_count
from surefoot.scheduler.threads.interruptible import InterruptibleDecoder
from surefoot.scheduler.threads.turns import Turns
from surefoot.scheduler.waiting import WaitingJobs
from surefoot.util.interrupts import in_signal_handler, reraise_interrupt, suppress

T = TypeVar("T")

_CANDIDATES = Output.CANDIDATES  # An enum's members are slow to look up.


class Allowance(Protocol):
    """Keeps the cache within a share of memory, where other processes have shares too."""

    is_spent: bool

    def check(self, rows: list[Row]) -> None:
        """Raises `CacheFullError`, and `is_spent`, if the step could outgrow the share."""

    def wait_for_more(self) -> bool: ...


class Scheduler:
    def __init__(
        self,
        context: Context,
        failover: Failover,
        encoder: Encoder,
        *,
        logits_all: bool,
        has_experts: bool,
    ) -> None:
        self.context = context
        self._failover = failover
        self.encoder = encoder
        self._turns = Turns()
        self._decoder = InterruptibleDecoder(context)
        self._batcher = Batcher(*context.call_sizes())
        self._speculator = Speculator(context, has_experts=has_experts)
        self._pool = SequencePool(context, self._speculator.remember, logits_all=logits_all)
        self._jobs = self._pool.jobs
        # Any thread appends to these. Interactive jobs do not queue for room.
        self._arrivals: list[Job] = []
        self._interactive_arrivals: list[Job] = []
        self._waiting = WaitingJobs()
        self._adapter_turns = AdapterTurns()
        self.adapters: AdapterSet = ()  # For requests that choose none.
        self._closed = self._is_untidy = self._is_mid_step = False
        self.allowance: Allowance | None = None
        self.after_first_token: Callable[[], object] | None = None

    @property
    def default(self) -> Sequence:
        return self._pool.default

    def keep_conversations(self, count: int) -> None:
        """For many users, and before any job. The default sequence then follows no reply."""
        self._pool.recents.most_conversations = count
        # By the speed of its own reply, one user could read another's, from any two words on.
        self._speculator.history = None

    @contextmanager
    def running(self, job: Job) -> Iterator[None]:
        """The job takes part in every step until it ends or the block is left."""
        try:
            self.submit(job)
            yield
        finally:
            job.abandoned = True
            self.tidy()

    def submit(self, job: Job) -> None:
        """Never blocks. The job takes part in every step until it ends or is abandoned."""
        self._turns.refuse_reentry()
        (self._interactive_arrivals if job.interactive else self._arrivals).append(job)

    def tidy(self) -> None:
        """Frees what abandoned jobs hold, or leaves that to the turn in progress, in the middle
        of which the garbage collector can get here."""
        self._is_untidy = True
        if self._turns.idle:
            self._turns.run(self._retire_jobs)

    def step_until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            self._turns.run(self._step, unless=ready)

    def wait(self, job: Job, until: Callable[[], bool] = bool) -> None:
        """Returns when the job ends or `until` is true, and raises if the job failed first."""
        job.awaited = True
        while not until() and not job.done:
            self._turns.run(self._step, unless=lambda: job.done or until())
        job.awaited = False
        if job.error is not None and not until():
            raise job.error

    def between_steps(self, action: Callable[[], T]) -> T:
        def as_a_step() -> T:
            """If it is cut short, the next step first rebuilds the jobs."""
            was_mid_step, self._is_mid_step = self._is_mid_step, True
            result = action()
            self._is_mid_step = was_mid_step
            return result

        result = self._turns.run(as_a_step)
        if self._is_untidy:
            self.tidy()
        return cast(T, result)

    def truncate_default(self, length: int) -> None:
        def truncate() -> None:
            self._retire_jobs()
            cut = span_cut_at(self.default.spans, length)
            if cut and length < len(self.default.tokens):
                raise cut_picture(cut)
            self._pool.take_default().truncate(length)
            if length == 0:
                self.default.spans = ()
                self._speculator.forget()

        self.between_steps(truncate)

    def fetch_default_logits(self) -> Request | None:
        """If the GPU has lost them, gives the request that evaluates them again."""

        def fetch() -> Request | None:
            self.with_failover(self.default.fetch_logits)
            if not (default := self.default).awaits_logits:
                return None
            spans = default.whole_pictures()[1]
            return Request(default.tokens.copy(), 0, adapters=default.adapters, spans=spans)

        return self.between_steps(fetch)

    def save_default(self) -> SavedSequence:
        return self.between_steps(lambda: self.with_failover(self.default.save))

    def restore_default(self, saved: SavedSequence) -> None:
        def restore() -> None:
            self._retire_jobs()
            self.with_failover(lambda: self._pool.take_default().restore(saved))

        self.between_steps(restore)

    def remove_adapter(self, id: int) -> None:
        """Only between steps."""
        self.adapters = tuple(pair for pair in self.adapters if pair[0] != id)
        self._retire_jobs()
        if id in dict(self.default.adapters):
            self._pool.take_default().switch_to(self.adapters)
        self.context.remove_adapter(id)

    def take_saved(self, job: Job) -> SavedSequence | None:
        """Of a finished job that wanted saving, which happens as it is retired."""
        if job in self._jobs:
            self.between_steps(self._retire_jobs)
        saved, job.saved = job.saved, None
        return saved

    def close(self, close_towers: Callable[[], None]) -> None:
        """A signal handler cannot wait for the step that it has interrupted, so there the model is
        freed as that step ends."""
        parts = self.encoder.close, close_towers, self.context.close

        def free() -> None:
            for close in parts:
                close()

        if not (is_interrupting := in_signal_handler()):
            self._turns.refuse_reentry()
        self._closed, self.after_first_token = True, None
        self.context.cancel()
        self._turns.end_with(free, waits=not is_interrupting)

    def _step(self) -> None:
        if self._closed:
            raise errors.StateError("The model is closed")
        if self._is_mid_step:  # A second interrupt cut the recovery short.
            self._recover()
        self._is_mid_step = True
        try:
            if not self._run_replies():
                self._run_all_kinds()
        except BaseException:  # An interrupt must not spoil other callers' requests.
            self._recover()
            raise
        self._is_mid_step = False

    def _recover(self) -> None:
        for job in self._jobs:
            job.recover()
        self._is_mid_step = False

    def _run_all_kinds(self) -> None:
        has_new_request = bool(self._arrivals or self._interactive_arrivals or self._waiting)
        self._admit_jobs()
        self._retire_jobs()
        if self._failover.is_retry_due(has_new_request=has_new_request):
            self._move(self._failover.retry_gpu)
        if not self._use_guesses():
            jobs = self._adapter_turns.next_among(self._with_embeddings(self._prepared_jobs()))
            chunks = self._batcher.plan(jobs, keeps_spans_whole=self.context.longest_span > 0)
            self._run(self._speculator.with_guesses(chunks))
        # Otherwise the next step does it, once those that waited for a prefix have their copies.
        if not self._waiting and all(job.done for job in self._arrivals):
            self._retire_jobs()

    def _run_replies(self) -> bool:
        """The usual step, in which every job just wants its next token. False if it is not that.

        It has its own short path because the weights sweep the CPU's caches at every step, after
        which each Python call costs microseconds.
        """
        if self._arrivals or self._interactive_arrivals or self._failover.has_fault:
            return False
        if self._waiting or not (self._use_guesses() or self._run_next_rows()):
            return False
        if not self._arrivals and any(job.done for job in self._jobs):
            self._retire_jobs()
        return True

    def _use_guesses(self) -> bool:
        """A right guess has its logits already, so its step needs no call to the engine. It is
        still a step, so that callbacks and readers find all as it would be without guesses."""
        is_used = False
        for job in self._jobs:
            if job.sequence.guesses and job.wants_to_run:
                try:
                    is_used |= job.use_guess()
                except BaseException as error:
                    job.fail(error)
                    is_used = True
        return is_used

    def _run_next_rows(self) -> bool:
        jobs: list[Job] = []
        rows = []
        for job in self._jobs:
            if (row := job.next_row()) is not None:
                if jobs and job.request.adapters != jobs[0].request.adapters:
                    return False
                jobs.append(job)
                rows.append(row)
            elif job.wants_to_run or job.done:
                return False
        if not 0 < len(rows) <= admission.MOST_RUNNING_JOBS:
            return False
        if guesses := self._speculator.guess(jobs, len(rows)):
            self._run([*map(extended, _chunks_of(jobs, rows), guesses)])
            return True
        started = time.perf_counter()
        try:
            logits, _, candidates = self._decode(rows, jobs[0].request.adapters)
        except errors.SurefootError as error:
            reraise_interrupt()
            self._handle_failure(_chunks_of(jobs, rows), error)
            return True
        self._speculator.costs.learn(len(jobs), len(rows), time.perf_counter() - started)
        drawing: list[Evaluated] = []
        index = 0
        for job, row in zip(jobs, rows, strict=True):
            if row[3] is _CANDIDATES:
                drawing.append((cast(ReplyJob, job), [row[1]], 0))
                continue
            try:
                job.take_next(row[1], logits[index : index + 1])
            except BaseException as error:
                job.fail(error)
            index += 1
        if candidates is not None:
            take_candidates(drawing, candidates)
        return True

    def _decode(
        self, rows: list[Row], adapters: AdapterSet, images: list[ImageRows] | None = None
    ) -> Outputs:
        default = self._pool.default
        # Its logits can be read later, and this step's will take their place on the GPU.
        if default.awaits_logits and all(row[0] != default.id for row in rows):
            default.fetch_logits()
        if self.allowance:
            self.allowance.check(rows)
        self.context.use_adapters(adapters)
        return self._decoder.decode(rows, images)

    def _move(self, move: Callable[[], None]) -> errors.SurefootError | None:
        """If the model cannot go on where it then is, the jobs that want to run fail."""
        try:
            self.encoder.unload()
            move()
        except errors.SurefootError as error:
            reraise_interrupt()
            for job in self._jobs:
                if job.wants_to_run:
                    job.error = error
            return error
        finally:
            # Their measures were of another device.
            self._batcher = Batcher(*self.context.call_sizes())
            self._decoder = InterruptibleDecoder(self.context)
            self._speculator.note_move()
            self._pool.note_move()
        return None

    def with_failover(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except errors.DeviceError as error:
            reraise_interrupt()
            fault = error
        if failure := self._move(lambda: self._failover.leave_gpu(fault)):
            raise failure
        return action()

    def _prepared_jobs(self) -> list[Job]:
        jobs = self._pool.runnable_jobs()
        for job in jobs:
            try:
                job.prepare(is_alone=len(jobs) == 1)
            except BaseException as error:
                job.fail(error)
        return [job for job in jobs if job.wants_to_run]

    def _with_embeddings(self, jobs: list[Job]) -> list[Job]:
        try:
            return self.encoder.ready_among(jobs, self._batcher.most_rows)
        except errors.SurefootError as error:
            reraise_interrupt()
            if not self._closed and not self._failover.is_gpu_fault(error):
                raise
            self._handle_failure([], error)
            return []

    def _run(self, chunks: list[Chunk]) -> None:
        if not (chunks := [chunk for chunk in chunks if chunk.job.error is None]):
            return
        rows = [row for chunk in chunks for row in chunk.rows()]
        images = self.encoder.images(chunks)
        for chunk in (guessing := [chunk for chunk in chunks if chunk.guess_count]):
            chunk.job.sequence.mark()
        started = time.perf_counter()
        try:
            logits, hidden, candidates = self._decode(rows, chunks[0].job.request.adapters, images)
        except errors.SurefootError as error:
            reraise_interrupt()
            self._handle_failure(chunks, error)
            return
        seconds = time.perf_counter() - started
        self._speculator.costs.learn(reply_count(chunks), len(rows), seconds)
        if not guessing:  # A prompt's rows give no logits, and so cost less.
            self._batcher.learn(len(rows), seconds)
        outputs = {Output.LOGITS: logits, Output.HIDDEN: hidden, _CANDIDATES: logits[:0]}
        drawing: list[Evaluated] = []
        for chunk in chunks:
            job, rest = chunk.job, outputs[chunk.job.output]
            if job.output is _CANDIDATES and chunk.output_count:
                drawing.append((cast(ReplyJob, job), chunk.tokens, chunk.guess_count))
                continue
            outputs[job.output] = rest[chunk.output_count :]
            try:
                job.take(chunk.tokens, rest[: chunk.output_count], chunk.guess_count)
            except BaseException as error:
                job.fail(error)
        if candidates is not None:
            take_candidates(drawing, candidates)
        if (notify := self.after_first_token) and (len(logits) or drawing):
            self.after_first_token = None
            notify()

    def _handle_failure(self, chunks: list[Chunk], error: errors.SurefootError) -> None:
        if self._closed:
            raise errors.StateError("The model is closed") from None
        if self._failover.is_gpu_fault(error):
            self._move(lambda: self._failover.leave_gpu(error))
            return
        if guessing := [chunk.job for chunk in chunks if chunk.guess_count]:
            for job in guessing:  # The reply may never have needed what failed.
                job.guesser = None
            return
        if isinstance(error, errors.CacheFullError):
            if self._pool.make_room():
                return
            if self.allowance and self.allowance.is_spent:
                if self.allowance.wait_for_more():
                    return
            elif self.context.gpu_layers():
                # One sequence always fits the plan, so something else has taken the GPU's memory.
                if not self.encoder.free_gpu():
                    self._move(lambda: self._failover.leave_gpu(errors.DeviceError(str(error))))
                return
        if isinstance(error, errors.NumericError) and len(chunks) > 1:
            for chunk in chunks:  # Find out whose it is.
                self._run([chunk])
            return
        for chunk in chunks:
            chunk.job.error = error

    def _admit_jobs(self) -> None:
        self._save_finished()  # Before a new job takes the default sequence from one.
        for job in self._interactive_arrivals.copy():
            if job.done or not (job.request.appends and self._pool.is_default_growing()):
                self._admit(job)
                self._interactive_arrivals.remove(job)  # Last, so that no interrupt can lose it.
        for job in (arrivals := self._arrivals.copy()):
            self._waiting.add(job)
        del self._arrivals[: len(arrivals)]
        if self._waiting:
            self._waiting.admit([job for job in self._jobs if job.wants_to_run], self._admit)

    def _admit(self, job: Job) -> None:
        if not job.done and job not in self._jobs:
            self._start(job)
        job.leave_queue()

    def _start(self, job: Job) -> None:
        if job.request.appends:
            length = len(self.default.tokens) + job.request.length
            try:
                check_length(length, self.context.context_length)
            except errors.InvalidArgumentError as error:
                reraise_interrupt()
                job.error = error
                return
        sequence, recents = self._pool.sequence_for(job), self._pool.recents
        if job.head_start:
            with suppress(errors.SurefootError):  # Then it starts without.
                self.with_failover(lambda: admission.take_head_start(job, sequence, recents))
        job.head_start = None
        job.attach(sequence)
        job.cached_tokens = sequence.cached
        job.group.prompt_rows += job.backlog
        self._jobs.append(job)

    def _retire_jobs(self) -> None:
        self._is_untidy = False
        self._save_finished()
        self._pool.retire_done()

    def _save_finished(self) -> None:
        for job in self._jobs:
            if job.wants_saving and job.finish_reason is not None:
                # The reply is whole, whether or not it is cached.
                with suppress(errors.SurefootError):
                    job.saved = self.with_failover(job.sequence.save)
                job.wants_saving = False


def _chunks_of(jobs: list[Job], rows: list[Row]) -> list[Chunk]:
    return [Chunk(job, [row[1]], 1) for job, row in zip(jobs, rows, strict=True)]
