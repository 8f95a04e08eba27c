"""What the server and a worker say to each other, over the worker's standard input and output."""

import pickle
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from surefoot.errors import SurefootError
from surefoot.native.placement import Placement
from surefoot.responses import Response
from surefoot.server.tasks import Progress, Task

# Whatever precedes this was printed while Python started.
GREETING = b"\0surefoot worker\0"
HEADER = struct.Struct("<Q")  # The length of the pickle that follows.

# A worker that has tasks speaks this often, or after each step if that takes longer.
HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True)
class Load:
    """Answered by a `Status`, a `NoRoom` or an exception."""

    path: Path
    settings: dict[str, Any]  # The fields of `ModelSettings`.
    must_fit: bool  # Other models could make room.


@dataclass(frozen=True)
class Start:
    id: int
    task: Task
    progress: Progress


@dataclass(frozen=True)
class Cancel:
    id: int


Order = Load | Start | Cancel


class NoRoom:
    """The model would run slowly or with a short context in the memory that is free."""


@dataclass(frozen=True)
class Status:
    placement: Placement
    notice: str  # Why the model is not where it was wanted.
    context_length: int
    cached_positions: int
    task_count: int
    files: bytes  # A sketch of what was loaded: every part, and the adapter.

    @property
    def is_on_gpu(self) -> bool:
        return any(device.device != "cpu" for device in self.placement)


@dataclass(frozen=True)
class Report:
    """News of one task. Tokens and their chunks arrive together, so a crash cannot part them."""

    id: int
    gain: Progress | None = None
    chunks: list[Response] = field(default_factory=list)
    is_last: bool = False
    result: Any = None
    error: SurefootError | None = None


@dataclass(frozen=True)
class Update:
    reports: list[Report]
    status: Status | None


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(data)) + data
