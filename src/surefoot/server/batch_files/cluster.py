"""Replicas on the nodes of a Ray cluster."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from surefoot.errors import InvalidArgumentError, StateError
from surefoot.native.system import system_info
from surefoot.server.batch_files.fingerprint import Fingerprint
from surefoot.server.batch_files.replica import LocalReplica, Replica
from surefoot.server.protocols.bodies import Json
from surefoot.server.settings import ModelSettings
from surefoot.store import catalog


@contextmanager
def cluster_replicas(
    address: str, find_model: Callable[[], catalog.Entry], settings: ModelSettings
) -> Iterator[list[Replica]]:
    """One for each GPU, and one for each node without. Each node finds the model for itself."""
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (OSError, RayError, RuntimeError, ValueError) as error:
        raise InvalidArgumentError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        wants_gpus = settings.device != "cpu" and settings.n_gpu_layers != 0
        replicas: list[Replica] = []
        for node in ray.nodes():  # type: ignore[no-untyped-call]
            resources = node["Resources"] if node["Alive"] else {}
            gpus = int(resources.get("GPU", 0)) if wants_gpus else 0
            if cpus := resources.get("CPU", 0) / max(gpus, 1):
                share = {"num_cpus": int(cpus), "num_gpus": min(gpus, 1)}
                replicas += [_Remote(node, share, find_model, settings) for _ in range(gpus or 1)]
        if not replicas:
            raise InvalidArgumentError(f"No node of the Ray cluster at {address} offers a CPU")
        yield replicas
    finally:
        ray.shutdown()


def with_thread_limit(settings: ModelSettings, cpus: float) -> ModelSettings:
    """Ray counts logical CPUs, and does not hold a process to its share."""
    threads = settings.n_threads or min(max(int(cpus), 1), system_info().usable_cores)
    return settings.model_copy(update={"n_threads": threads})


class _Actor(LocalReplica):
    def __init__(
        self, find_model: Callable[[], catalog.Entry], settings: ModelSettings, cpus: int
    ) -> None:
        super().__init__(find_model, with_thread_limit(settings, cpus))


class _Remote:
    def __init__(
        self,
        node: Json,
        share: Json,
        find_model: Callable[[], catalog.Entry],
        settings: ModelSettings,
    ) -> None:
        self._node = node
        self._share = share
        self._arguments = (find_model, settings, share["num_cpus"])
        self._actor: Any = None

    async def identify(self) -> Fingerprint:
        if self._actor is None:
            place = NodeAffinitySchedulingStrategy(self._node["NodeID"], soft=False)
            kind = ray.remote(_Actor).options(scheduling_strategy=place, **self._share)
            self._actor = kind.remote(*self._arguments)
        fingerprint: Fingerprint = await self._result(self._actor.identify.remote())
        return fingerprint

    async def start(self) -> None:
        await self._result(self._actor.start.remote())

    async def answer(self, url: str, body: Json) -> tuple[int, Json]:
        status, response = await self._result(self._actor.answer.remote(url, body))
        return status, response

    async def close(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)

    async def _result(self, call: Any) -> Any:
        try:
            return await call
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            raise StateError(f"On {self._node['NodeManagerHostname']}: {cause}") from None
