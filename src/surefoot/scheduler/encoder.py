"""Turns the tiles of jobs' pictures into embeddings, a few layers in each step."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from surefoot import errors
from surefoot.native.context import Context, ImageRows
from surefoot.native.handles import Floats
from surefoot.scheduler import batching
from surefoot.scheduler.job import Job
from surefoot.scheduler.picture_rows import Spans, spans_over
from surefoot.scheduler.threads.interruptible import interruptibly
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.warn import warn
from surefoot.vision.spans import Tile

if TYPE_CHECKING:
    from surefoot.native.tower import Tower

# Of embeddings that no job is about to use. It holds 4,096 of the widest rows, Qwen3-VL's.
REMEMBERED_BYTES = 256 << 20
# The rest of a step's time is for other jobs' rows.
_SHARE_OF_A_STEP = 0.5


class OpenTower(NamedTuple):
    tower: "Tower"
    name: str  # Of its projector.
    offloads: bool  # It may go to the model's GPU.


class _Retry(NamedTuple):
    """A job whose tiles go to the CPU, since the GPU could not encode one."""

    job: Job
    cause: str


class Encoder:
    """It keeps embeddings by content, so jobs share them, and an interrupt costs only one tile."""

    def __init__(self, context: Context, find_tower: Callable[[bytes], OpenTower]) -> None:
        """`find_tower` is given a tile's `tower`."""
        self._context, self._find_tower = context, find_tower
        self._embeddings: dict[bytes, Floats] = {}  # By tiles' digests. The oldest use is first.
        self._tower: Tower | None = None  # The only one that may hold memory.
        self._on_cpu = True  # Whether it was kept from the GPU when it was loaded.
        self._begun: bytes | None = None  # The tile that the tower is partway through.
        self._is_oldests_turn = False
        self._retry: _Retry | None = None
        self._told = ""

    @property
    def weight_bytes(self) -> int | None:
        """In the host's memory. None unless a tower is loaded."""
        tower = self._tower
        return tower.weight_bytes() if tower and tower.is_loaded else None

    @property
    def embedding_bytes(self) -> int:
        return sum(each.nbytes for each in self._embeddings.copy().values())

    def ready_among(self, jobs: list[Job], most_rows: int) -> list[Job]:
        """Encodes for a part of a step, and gives the jobs that have all that their next rows need.

        It raises only what concerns every job: that the GPU has failed, or the model is closed.
        """
        # Those of a whole step, so that pictures do not cut a prompt into small, slow calls.
        needs = {
            job: [span.tile for span in _spans_ahead(job, most_rows)]
            for job in jobs
            if job.request.spans
        }
        if not any(needs.values()):
            return jobs
        wanted = {tile.digest for tiles in needs.values() for tile in tiles}
        for digest in wanted & self._embeddings.keys():
            self._embeddings[digest] = self._embeddings.pop(digest)
        deadline = time.perf_counter() + _SHARE_OF_A_STEP * batching.CALL_SECONDS
        while (lacks := self._lacks(needs)) and not self._is_far_ahead(needs, lacks):
            job, tile = self._next(lacks)
            is_whole = self._work_on(job, tile, lacks, deadline)
            if not is_whole or time.perf_counter() >= deadline:
                break
        self._forget_oldest(wanted)
        lacks = self._lacks(needs)
        return [job for job in jobs if job not in lacks and not job.done]

    def images(self, chunks: list[batching.Chunk]) -> list[ImageRows]:
        """Of jobs that are ready."""
        return [
            ImageRows(
                chunk.job.sequence.id,
                span.start,
                len(span.rows),
                span.tile.columns,
                self._embeddings[span.tile.digest][span.embeddings],
            )
            for chunk in chunks
            if chunk.job.request.spans
            for span in _spans_ahead(chunk.job, len(chunk.tokens))
        ]

    def unload(self) -> None:
        """The next tile loads its tower again, beside wherever the model then is."""
        self._begun = None
        if self._tower:
            self._tower.unload()
        self._tower = None

    def free_gpu(self) -> bool:
        """False if the tower held none of its memory."""
        if was_on_gpu := bool(self._tower and self._tower.is_on_gpu):
            self.unload()
        return was_on_gpu

    def close(self) -> None:
        self._embeddings, self._retry = {}, None
        self.unload()

    def _lacks(self, needs: dict[Job, list[Tile]]) -> dict[Job, list[Tile]]:
        return {
            job: lacking
            for job, tiles in needs.items()
            if (lacking := [tile for tile in tiles if tile.digest not in self._embeddings])
            and not job.done
        }

    def _is_far_ahead(self, needs: dict[Job, list[Tile]], lacks: dict[Job, list[Tile]]) -> bool:
        """A small tower outruns a large model, and its embeddings would pile up."""
        ready = (tiles for job, tiles in needs.items() if job not in lacks and not job.done)
        unused = {tile.digest for tiles in ready for tile in tiles}
        return sum(self._embeddings[digest].nbytes for digest in unused) > REMEMBERED_BYTES

    def _next(self, lacks: dict[Job, list[Tile]]) -> tuple[Job, Tile]:
        """The oldest job and the shortest take turns, so that neither waits for all of another."""
        for job, tiles in lacks.items():
            for tile in tiles:
                if tile.digest == self._begun:
                    return job, tile
        self._is_oldests_turn = not self._is_oldests_turn
        job = next(iter(lacks)) if self._is_oldests_turn else min(lacks, key=lambda j: j.backlog)
        return job, lacks[job][0]

    def _work_on(self, job: Job, tile: Tile, lacks: dict[Job, list[Tile]], deadline: float) -> bool:
        """Says whether the tile is now encoded."""
        name, on_cpu = None, True
        try:
            tower, name, offloads = self._find_tower(tile.tower)
            retry = self._retry if self._retry and self._retry.job is job else None
            on_cpu = bool(retry) or not offloads or not self._context.gpu_layers()
            work = partial(self._advance, tower, tile, on_cpu, deadline)
            is_whole = interruptibly(self._context, work)  # A large picture's layer takes seconds.
            if is_whole and (retry or not on_cpu):
                self._tell(retry.cause if retry else tower.notice)
            return is_whole
        except errors.StateError:
            raise
        except Exception as error:
            reraise_interrupt()
            if not on_cpu and isinstance(error, errors.DeviceError):
                raise
            if not on_cpu and isinstance(error, errors.NumericError | errors.OutOfMemoryError):
                self._retry = _Retry(job, f"the GPU could not encode one ({error})")
                return False
            if name and isinstance(error, errors.SurefootError):
                error.args = (f"The projector {name} cannot encode a picture: {error}",)
            for other, tiles in lacks.items():
                if any(each.digest == tile.digest for each in tiles):
                    other.error = error
            return False

    def _tell(self, cause: str) -> None:
        """Why the tower is not on the model's GPU, once for each change."""
        told, self._told = self._told, cause
        if cause and cause != told:
            warn(
                f"Pictures are encoded on the CPU, because {cause}. Pass mmproj_offload=False to "
                "silence this",
                errors.DeviceWarning,
            )

    def _advance(self, tower: "Tower", tile: Tile, on_cpu: bool, deadline: float) -> bool:
        """At least one layer, and then those that should end in time."""
        if not tower.is_loaded or (self._tower, self._on_cpu) != (tower, on_cpu):
            self.unload()
            self._tower, self._on_cpu = tower, on_cpu
            tower.load(self._context, on_cpu=on_cpu)
        begun, self._begun = self._begun, None  # After a failure, it starts afresh.
        if begun != tile.digest:
            self._check_fits(tower, tile)
            tower.begin(tile.pixels)
        while True:
            started = time.perf_counter()
            if (embeddings := tower.advance()) is not None:
                self._embeddings[tile.digest] = embeddings
                return True
            if 2 * time.perf_counter() - started >= deadline:
                self._begun = tile.digest
                return False

    def _check_fits(self, tower: "Tower", tile: Tile) -> None:
        """A saved state's may not, and would fail the whole batch."""
        if tile.pixels.shape[:2] != (tile.rows * tower.cell, tile.columns * tower.cell):
            raise errors.SavedStateError("the state that it came from is damaged")
        if 0 < self._context.longest_span < (count := tile.rows * tile.columns):
            raise errors.InvalidArgumentError(
                f"it has {count} tokens: load the model with image_max_tokens={count}"
            )

    def _forget_oldest(self, wanted: set[bytes]) -> None:
        excess = self.embedding_bytes - REMEMBERED_BYTES
        for digest in [digest for digest in self._embeddings if digest not in wanted]:
            if excess <= 0:
                break
            excess -= self._embeddings.pop(digest).nbytes


def _spans_ahead(job: Job, row_count: int) -> Spans:
    return spans_over(job.request.spans, job.sequence.cached, job.sequence.cached + row_count)
