"""Where a model runs, and why there."""

from surefoot.server.protocols.bodies import Json
from surefoot.server.supervision.supervisor import Supervisor


def whereabouts(supervisor: Supervisor) -> Json:
    described: Json = {
        "name": supervisor.entry.name,
        "state": supervisor.state,
        "problem": supervisor.problem,
    }
    if not (status := supervisor.status):
        return described
    on_cpu = any(p.device == "cpu" and (p.layers or p.expert_layers) for p in status.placement)
    where = "CPU" if not status.is_on_gpu else "GPU and CPU" if on_cpu else "GPU"
    return described | {
        "where": where,
        "why": supervisor.problem or _reason(supervisor, where),
        "devices": list(map(str, status.placement)),
        "context_length": status.context_length,
    }


def _reason(supervisor: Supervisor, where: str) -> str:
    """For a model without a problem: the engine says nothing when it did as it was asked."""
    settings = supervisor.entry.settings
    if where == "GPU":
        return "All of its layers fit the GPU's memory."
    if settings.device == "cpu":
        return "The server's setting device is cpu."
    if settings.n_gpu_layers is not None and settings.n_gpu_layers >= 0:
        return f"The server's setting n_gpu_layers is {settings.n_gpu_layers}."
    if where == "CPU":
        return "No NVIDIA GPU was found. If there is one, surefoot doctor says what is wrong."
    if settings.n_cpu_moe:
        return f"The server's setting n_cpu_moe is {settings.n_cpu_moe}."
    return "The GPU's free memory holds only part of it."
