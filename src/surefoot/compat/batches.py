"""Many completions and chats in one call."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from surefoot.compat.replies import Reply
from surefoot.compat.requests import is_chat
from surefoot.errors import InvalidArgumentError, SurefootError
from surefoot.model.calls import Call
from surefoot.scheduler.admission import MOST_RUNNING_JOBS
from surefoot.scheduler.job import Job
from surefoot.scheduler.scheduler import Scheduler
from surefoot.util.interrupts import reraise_interrupt
from surefoot.vision.spans import Tile

# A prompt that is ready to run holds its pictures, and a folder of photos would fill the memory.
_MOST_PICTURE_BYTES = 256 << 20

_Prepare = Callable[[dict[str, Any]], Callable[[], Any]]


def answer_all(
    scheduler: Scheduler,
    prepare: _Prepare,
    prompts: object,
    shared: Mapping[str, Any],
    *,
    raises: bool,
) -> list[Any]:
    """Checks every prompt before any is run, or as many at a time as their pictures allow.

    Unless it `raises`, a failure takes its prompt's place.
    """
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        raise InvalidArgumentError(f"prompts must be a list, not a {type(prompts).__name__}")
    results: list[Any] = []
    numbered = enumerate(prompts)
    while replies := _next_group(prepare, numbered, shared, raises=raises):
        _run_all(scheduler, replies, raises=raises)
        results += replies
    return results


def _next_group(
    prepare: _Prepare,
    numbered: Iterator[tuple[int, Any]],
    shared: Mapping[str, Any],
    *,
    raises: bool,
) -> list[Any]:
    replies: list[Any] = []
    tiles: set[Tile] = set()
    picture_bytes = 0
    for index, prompt in numbered:
        try:
            replies.append(reply := prepare(_keywords(prompt, shared)))
        except Exception as error:  # Such as an unknown keyword, or a failure in a formatter.
            reraise_interrupt()
            if raises:
                if isinstance(error, SurefootError) or type(error) is TypeError:
                    error.args = (f"{error} (in prompts[{index}])",)
                raise
            replies.append(error)
            continue
        if not isinstance(reply, Reply):
            continue
        if len(replies) > MOST_RUNNING_JOBS:
            reply.call.job.drop_sampler()
        new = {span.tile for span in reply.call.job.request.spans} - tiles
        tiles |= new
        picture_bytes += sum(tile.pixels.nbytes for tile in new)
        if picture_bytes > _MOST_PICTURE_BYTES:
            break
    return replies


def _run_all(scheduler: Scheduler, replies: list[Any], *, raises: bool) -> None:
    """Puts each result in its reply's place, or its failure unless it `raises`.

    Nothing else may hold on to a reply, since its job keeps the logits of a whole step alive.
    """
    places: dict[Job, int] = {}

    def settle(at: int, result: Callable[[], Any]) -> None:
        try:
            replies[at] = result()
        except Exception as error:
            reraise_interrupt()
            if raises:
                raise
            replies[at] = error

    def begun() -> Iterator[Job]:
        for at, reply in enumerate(replies):
            if isinstance(reply, Reply):
                reply.call.begin()
                places[reply.call.job] = at
                yield reply.call.job

    def ended(job: Job) -> None:
        at = places.pop(job)
        settle(at, lambda: _response(replies[at]))

    Call(scheduler, begun(), list, ended).run()
    for at, handler in enumerate(replies):
        if callable(handler):
            settle(at, handler)


def _response(reply: Reply) -> Any:
    if reply.call.job.error is not None:
        raise reply.call.job.error
    reply.call.end()
    return reply.whole(reply.call.events.closing())


def _keywords(prompt: Any, shared: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(prompt, Mapping):
        prompt = {"messages" if is_chat(prompt) else "prompt": prompt}
    if ("prompt" in prompt) == ("messages" in prompt):
        raise InvalidArgumentError(
            f"A dict in a batch needs either 'prompt' or 'messages', but has {list(prompt)}"
        )
    if (keywords := {**shared, **prompt}).get("stream"):
        raise InvalidArgumentError("A batch cannot stream: open several streams, which batch too")
    return keywords
