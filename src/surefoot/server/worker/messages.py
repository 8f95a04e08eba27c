"""What the server and a worker say to each other, over the worker's standard input and output."""

import pickle
import struct
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from surefoot.errors import InternalError, OutOfMemoryError, SurefootError
from surefoot.model.requests import ChatRequest, Progress
from surefoot.native.placement import Placement
from surefoot.scheduler.logprobs import ScoredToken
from surefoot.server.log import logger
from surefoot.server.pictures import places_in
from surefoot.server.tasks import Generate, Task

# Whatever precedes this was printed while Python started.
GREETING = b"\0surefoot worker\0"
HEADER = struct.Struct("<Q")  # The length of the pickle that follows.

CPU, ANY_GPU = "cpu", "gpu"  # Beside the names of GPUs, such as cuda:0.

# A worker that has tasks speaks this often, or after each step if that takes longer.
HEARTBEAT_SECONDS = 0.5

# An event that has gone out is only ever made again to be skipped, for which any scores will do.
_SENT_SCORE = ScoredToken(0, 0.0, ())


@dataclass(frozen=True)
class Load:
    """Answered by a `Status`, by `Needs` if it `only_plans`, or by an exception."""

    path: Path
    settings: dict[str, Any]  # The fields of `ModelSettings`.
    only_plans: bool = False


@dataclass(frozen=True)
class Needs:
    """In bytes, by device."""

    claimed: dict[str, int]
    free: dict[str, int]  # Of each GPU, which only a worker may ask.
    lacking: set[str]  # Where more free memory would make the model faster, or its context longer.


@dataclass(frozen=True)
class Usage:
    """In bytes, by device."""

    held: dict[str, int]
    claimed: dict[str, int]  # That, any mapped weights, and what the cache may grow by.


@dataclass(frozen=True)
class Ask:
    """For more memory. The worker does nothing until a `Grant` answers it."""

    usage: Usage
    is_urgent: bool  # A refusal fails a request.


@dataclass(frozen=True)
class Grant:
    is_granted: bool


@dataclass(frozen=True)
class Start:
    id: int
    task: Task
    progress: Progress


@dataclass(frozen=True)
class Begin:
    """A request."""

    id: int
    starts: bytes  # Its `Start`s in one pickle, so that all share one copy of a prompt or schema.
    has_grammar: bool
    has_pictures: bool

    @classmethod
    def of(cls, id: int, starts: list[Start]) -> "Begin":
        task = starts[0].task
        has_grammar = isinstance(task, Generate) and bool(task.grammar or task.response_format)
        has_grammar |= isinstance(task, ChatRequest) and bool(task.tools or task.functions)
        # A chat's choices share their messages, but each prompt of a completion has its own.
        distinct = starts[:1] if isinstance(task, ChatRequest) else starts
        has_pictures = any(next(places_in(each.task), None) for each in distinct)
        return cls(id, pickle.dumps(starts, pickle.HIGHEST_PROTOCOL), has_grammar, has_pictures)


@dataclass(frozen=True)
class Pause:
    """Stops a request's replies while its client is behind, or lets them go on."""

    id: int
    is_paused: bool


@dataclass(frozen=True)
class Cancel:
    id: int  # Of a request.


Order = Load | Begin | Pause | Cancel | Grant


class Delay(NamedTuple):
    """How long a request's next task has been in preparation, or has waited for that."""

    id: int
    seconds: float
    is_running: bool


@dataclass(frozen=True)
class Status:
    placement: Placement
    notice: str  # Why the model is not where it was wanted.
    context_length: int
    cached_positions: int
    task_count: int
    files: bytes  # A sketch of what was loaded: every part, and the adapter.
    delays: list[Delay]
    usage: Usage
    tower_bytes: int  # In RAM. It is 0 before the first picture.

    @property
    def is_on_gpu(self) -> bool:
        return any(device.device != "cpu" for device in self.placement)


@dataclass(frozen=True)
class Report:
    """News of one task. Tokens and their events arrive together, so a crash cannot part them."""

    id: int
    gain: Progress | None = None
    events: list[Any] = field(default_factory=list)  # The core's, or the result of tokenizing.
    is_last: bool = False
    error: SurefootError | None = None
    sent_scores: int = 0  # How many of the reply's scores are in these events or earlier ones.
    weight: int = 0  # The memory of its events, counted in entries of logprobs.


@dataclass(frozen=True)
class Update:
    reports: list[Report]
    status: Status | None


def forget_scores(scores: list[ScoredToken], start: int, end: int) -> None:
    """Of those that a stream has sent, so that a long one does not pile them up."""
    scores[start:end] = [_SENT_SCORE] * (end - start)


def portable(error: BaseException) -> SurefootError:
    """In a form that can cross to the server."""
    if isinstance(error, SurefootError):
        return type(error)(str(error))
    if isinstance(error, MemoryError):
        return OutOfMemoryError("Memory ran out")
    logger.error("An unexpected failure", exc_info=error)
    return InternalError(f"{type(error).__name__}: {error}")


def framed(message: object) -> list[bytes]:
    """In pieces, so that large bytes within the message are not copied. A small one is one."""
    pieces: list[bytes] = []
    pickle.dump(message, SimpleNamespace(write=pieces.append), pickle.HIGHEST_PROTOCOL)
    return [HEADER.pack(sum(map(len, pieces))) + pieces[0], *pieces[1:]]
