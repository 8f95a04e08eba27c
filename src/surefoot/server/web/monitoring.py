"""Health and metrics."""

from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from surefoot.server.protocols.streaming import CurrentService, json_response
from surefoot.server.service import Service
from surefoot.server.supervision.pool import Resident
from surefoot.server.web.access import sends_key

router = APIRouter(tags=["Monitoring"])


@router.get("/health")
@router.head("/health", include_in_schema=False)
@router.get("/v1/health", include_in_schema=False)
async def health(service: CurrentService, request: Request) -> Response:
    """A container's check has no key, and needs only the status."""
    models = [_health_of(resident) for resident in _watched(service)]
    status = "degraded" if any(model["problem"] for model in models) else "ok"
    is_stranger = service.settings.api_key is not None and not sends_key(request.scope)
    return json_response({"status": status} | ({} if is_stranger else {"models": models}))


@router.get("/metrics")
async def metrics(service: CurrentService) -> Response:
    counts = service.pool.metrics
    residents = service.pool.residents.values()
    for resident in sorted(residents, key=lambda each: not each.is_outdated):  # The last stays.
        supervisor = resident.supervisor
        name, status = supervisor.entry.name, supervisor.status
        counts.tasks.labels(name).set(max(resident.task_count, status.task_count if status else 0))
        counts.cached_positions.labels(name).set(status.cached_positions if status else 0)
        counts.loaded.labels(name).set(status is not None)
        counts.on_gpu.labels(name).set(bool(status and status.is_on_gpu))
        counts.degraded.labels(name).set(bool(supervisor.problem) and resident in _watched(service))
    return Response(generate_latest(counts.registry), media_type=CONTENT_TYPE_LATEST)


def _watched(service: Service) -> list[Resident]:
    """That a client once asked for a model that cannot run is no fault of the server's."""
    return [
        resident
        for resident in service.pool.residents.values()
        if resident.supervisor.state != "unloaded"
        or resident.supervisor.entry in service.catalog.configured
    ]


def _health_of(resident: Resident) -> dict[str, Any]:
    supervisor = resident.supervisor
    status, worker = supervisor.status, supervisor.worker
    return {
        "name": supervisor.entry.name,
        "state": supervisor.state,
        "problem": supervisor.problem,
        "devices": [each.device for each in status.placement] if status else [],
        "pid": worker.pid if worker else None,
        "tasks": resident.task_count,
        "failures": supervisor.recovery.failure_count,
        "last_failure": supervisor.recovery.last_failure,
    }
