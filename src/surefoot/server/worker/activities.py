"""A call while a worker runs it."""

from collections.abc import Sequence

from surefoot.model.calls import Call, ReplyCall
from surefoot.model.events import Event, Logprobs
from surefoot.model.requests import Progress
from surefoot.scheduler.job import Group
from surefoot.server.worker.messages import Report, forget_scores
from surefoot.vision.spans import Span

# An event becomes a chunk, which takes as much memory as this many entries of logprobs.
_EVENT_WEIGHT = 3


class Client(Group):
    """What the tasks of one request have in common."""

    is_paused = False
    is_abandoned = False


class Activity:
    """It has news at once. Its first report submits its jobs, and says that it was accepted.

    Only a reply records its progress. The rest are cheap enough to start again after a crash.
    """

    client: Client
    spans: Sequence[Span] = ()  # Of the pictures that its steps may have to encode.

    def __init__(self, id: int, call: Call) -> None:
        self.id, self.call = id, call

    def join(self, client: Client) -> None:
        self.client = self.call.group = client
        self.follow_client()

    def follow_client(self) -> None:
        """Pauses or goes on, as its client now says."""

    def has_news(self) -> bool:
        return self.call.is_ready()

    def report(self) -> Report:
        """Raises what a job failed with."""
        events = self.call.poll()
        return Report(self.id, None, events, self.call.is_over)


class Replying(Activity):
    """Events depend only on the tokens. So a reply that is taken over makes them all again, which
    also rebuilds its parser, and holds back those that the client has had."""

    call: ReplyCall

    def __init__(self, id: int, call: ReplyCall, known: Progress) -> None:
        super().__init__(id, call)
        self._is_prompt_known = bool(known.prompt)
        self._known_tokens = len(known.delivered)
        self._events_to_skip = known.event_count
        self._allowed = call.job.allowed
        self.spans = call.job.request.spans

    def follow_client(self) -> None:
        self.call.job.allowed = 0 if self.client.is_paused else self._allowed

    def has_news(self) -> bool:
        return len(self.call.job.request.delivered) > self._known_tokens or self.call.is_ready()

    def report(self) -> Report:
        call, request = self.call, self.call.job.request
        if not call.running:
            call.poll()
            return Report(self.id, Progress([] if self._is_prompt_known else request.prompt))
        was_started, earlier = call.events.is_started, call.events.read_scores
        events = self._new_events()
        if call.events.is_started and not was_started:
            forget_scores(request.scored_prompt, 0, len(request.scored_prompt))
        forget_scores(request.scored, earlier, sent := call.events.read_scores)
        score_count = sum(len(each.tokens) for each in events if isinstance(each, Logprobs))
        weight = _EVENT_WEIGHT * len(events) + score_count * (1 + (request.top_logprobs or 0))
        gain = self._gain(len(events))
        return Report(self.id, gain, events, call.is_over, sent_scores=sent, weight=weight)

    def _new_events(self) -> list[Event]:
        events = []
        while not self.call.is_over and self.call.is_ready():
            events += self.call.poll()
        skipped = min(self._events_to_skip, len(events))
        self._events_to_skip -= skipped
        return events[skipped:]

    def _gain(self, event_count: int) -> Progress:
        request = self.call.job.request
        new = slice(self._known_tokens, len(request.delivered))
        self._known_tokens = new.stop
        return Progress(
            scored_prompt=request.scored_prompt if new.start == 0 < new.stop else [],
            delivered=request.delivered[new],
            scored=request.scored[new],
            mirostat_mus=request.mirostat_mus[new],
            event_count=event_count,
        )
