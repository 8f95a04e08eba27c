"""One budget of memory for all workers, on each device.

A worker claims its weights and a context's cache as it loads, and asks before its cache outgrows
that. Room is made by unloading idle models, and then by waiting for busy ones to become idle.
"""

import asyncio
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from surefoot.errors import OutOfMemoryError
from surefoot.native.placement import format_bytes
from surefoot.native.system import system_info
from surefoot.server.log import logger
from surefoot.server.supervision.supervisor import Supervisor
from surefoot.server.worker.messages import ANY_GPU, CPU, Ask, Needs, Usage

_POLL_SECONDS = 0.02
_USABLE_SHARE = 7 / 8  # Of the RAM. The engine leaves as much to the system.


class Budget:
    def __init__(self, most_ram: int | None, supervisors: Callable[[], list[Supervisor]]) -> None:
        self._most_ram, self._supervisors = most_ram, supervisors
        self._gpu_sizes: dict[str, int] = {}  # What is free, and what our workers hold.
        self._awaited: dict[Supervisor, set[Supervisor]] = {}  # By each that is short of room.
        self._growing: set[Supervisor] = set()
        # To those that gave way.
        self._owed: WeakKeyDictionary[Supervisor, Mapping[str, int]] = WeakKeyDictionary()

    def is_contested(self, supervisor: Supervisor) -> bool:
        """Otherwise the engine's own plan is all that a load needs."""
        return self._most_ram is not None or bool(self._others(supervisor))

    async def turn_of(self, supervisor: Supervisor) -> None:
        """A model that is to make room takes no new request, or it might never become idle."""
        while any(supervisor in each for each in self._awaited.values()):
            await asyncio.sleep(_POLL_SECONDS)

    @contextmanager
    def making_room(self, supervisor: Supervisor) -> Iterator[None]:
        self._awaited[supervisor] = set()
        try:
            yield
        finally:
            del self._awaited[supervisor]

    def claim(self, supervisor: Supervisor, needs: Needs) -> list[Supervisor]:
        """For a load. If it cannot be had, gives the models that are in its way."""
        owed = self._owed.get(supervisor, {})
        claimed = {device: max(size, owed.get(device, 0)) for device, size in needs.claimed.items()}
        if self._most_ram is not None and claimed[CPU] > self._most_ram:
            raise OutOfMemoryError(
                f"{supervisor.entry.name} needs {format_bytes(claimed[CPU])}, but max_memory is "
                f"{format_bytes(self._most_ram)}: raise that, or lower n_ctx"
            )
        for device, free in needs.free.items():
            self._gpu_sizes[device] = free + self._held(device)
        if rivals := self._rivals(supervisor, needs.lacking | self._short(supervisor, claimed)):
            return rivals
        supervisor.usage = Usage({}, claimed)
        self._owed.pop(supervisor, None)
        return []

    async def unload_one(self, supervisor: Supervisor, rivals: Collection[Supervisor]) -> None:
        """The one that has been idle for longest, or else the first to become idle. It gives up
        once no request of `supervisor`'s waits."""
        awaited, name = self._awaited[supervisor], supervisor.entry.name
        if all(each.is_busy for each in rivals) and not awaited.issuperset(rivals):
            names = ", ".join(each.entry.name for each in rivals)
            logger.info("%s: waiting for the memory of %s", name, names)
            awaited.update(rivals)
        while all(each.is_busy and each.usage for each in rivals):
            if not supervisor.is_busy:
                return
            await asyncio.sleep(_POLL_SECONDS)
        if idle := [each for each in rivals if each.usage and not each.is_busy]:
            awaited.add(idlest := min(idle, key=lambda each: each.used_at))
            logger.info("%s: unloaded to make room for %s", idlest.entry.name, name)
            await asyncio.shield(idlest.unload())

    async def grow(self, supervisor: Supervisor, ask: Ask) -> bool:
        """A worker that is refused evicts what it can, and then asks urgently."""
        claimed = ask.usage.claimed
        if self._most_ram is not None and claimed[CPU] > self._most_ram:
            return False
        assert supervisor.usage
        supervisor.usage = Usage(ask.usage.held, supervisor.usage.claimed)
        with self.making_room(supervisor):
            while rivals := self._rivals(supervisor, short := self._short(supervisor, claimed)):
                are_busy = all(each.is_busy for each in rivals)
                if are_busy and CPU not in short:  # A GPU's cache just becomes full.
                    break
                if not supervisor.is_busy or (are_busy and not ask.is_urgent):
                    return False
                if not (running := [each for each in rivals if each not in self._growing]):
                    self._give_way(supervisor, claimed)
                    return False
                await self._outwait(supervisor, running)
        supervisor.usage = ask.usage
        return True

    async def _outwait(self, supervisor: Supervisor, rivals: list[Supervisor]) -> None:
        self._growing.add(supervisor)
        try:
            await self.unload_one(supervisor, rivals)
        finally:
            self._growing.remove(supervisor)

    def _give_way(self, supervisor: Supervisor, claimed: Mapping[str, int]) -> None:
        """Two workers must not wait for each other. The later one ends, and its successor carries
        its replies on once there is room for them."""
        logger.info("%s: paused until there is more memory", supervisor.entry.name)
        self._owed[supervisor] = claimed
        supervisor.replace_worker("made way for another model")

    def _short(self, supervisor: Supervisor, claimed: Mapping[str, int]) -> set[str]:
        others = [each.usage.claimed for each in self._others(supervisor) if each.usage]
        return {
            device
            for device, size in claimed.items()
            if size + sum(each.get(device, 0) for each in others) > self._size(device)
        }

    def _size(self, device: str) -> float:
        if device != CPU:
            return self._gpu_sizes.get(device, math.inf)
        usable = _USABLE_SHARE * (system_info().available_memory + self._held(CPU))
        return min(usable, self._most_ram or usable)

    def _held(self, device: str) -> int:
        return sum(each.usage.held.get(device, 0) for each in self._supervisors() if each.usage)

    def _others(self, supervisor: Supervisor) -> list[Supervisor]:
        return [each for each in self._supervisors() if each.usage and each is not supervisor]

    def _rivals(self, supervisor: Supervisor, devices: set[str]) -> list[Supervisor]:
        """Those whose unloading would free memory there."""

        def is_there(usage: Usage) -> bool:
            own = {device for device, size in usage.claimed.items() if size}
            return bool(own & devices or (ANY_GPU in devices and own - {CPU}))

        return [each for each in self._others(supervisor) if each.usage and is_there(each.usage)]
