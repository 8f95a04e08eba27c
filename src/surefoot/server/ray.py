"""The server as a Ray Serve application, with replicas:

serve run surefoot.server.ray:build model=HuggingFaceTB/SmolLM2-360M-Instruct num_replicas=2
"""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from ray import serve

from surefoot.errors import InvalidArgumentError
from surefoot.scheduler.admission import MOST_RUNNING_JOBS
from surefoot.server.app import application
from surefoot.server.batch_files.cluster import with_thread_limit
from surefoot.server.configuration import Configuration, configure, secured
from surefoot.server.service import Service
from surefoot.server.settings import ServerSettings
from surefoot.server.web.addresses import is_loopback

__all__ = ["build"]

# For the replies in flight, when a replica is taken away.
_DRAIN_SECONDS = 600


def build(arguments: Mapping[str, Any]) -> serve.Application:
    """Takes the server's settings, `num_replicas`, and each replica's `num_cpus` and `num_gpus`.

    Ray's proxy listens, so the address and the certificate are its settings.
    """
    flags = dict(arguments)
    replicas = flags.pop("num_replicas", 1)
    cpus, gpus = float(flags.pop("num_cpus", 1)), float(flags.pop("num_gpus", 0))
    configuration = configure(flags)
    _refuse_listening(configuration.server)

    def replica() -> FastAPI:
        models = [with_thread_limit(settings, cpus) for settings in configuration.models]
        found_models = with_thread_limit(configuration.found_models, cpus)
        server = secured(configuration.server.model_dump())  # Only a replica may have API_KEY.
        return application(Service.of(Configuration(server, models, found_models)))

    deployment = serve.deployment(
        serve.ingress(replica)(),
        name="Surefoot",
        num_replicas=replicas if replicas == "auto" else int(replicas),
        ray_actor_options={"num_cpus": cpus, "num_gpus": gpus},
        # Nothing waits in one replica while another has room.
        max_ongoing_requests=min(configuration.server.max_queue, MOST_RUNNING_JOBS),
        max_queued_requests=configuration.server.max_queue,
        graceful_shutdown_timeout_s=_DRAIN_SECONDS,
    )
    bound: serve.Application = deployment.bind()
    return bound


def _refuse_listening(settings: ServerSettings) -> None:
    """They would promise a safety that only the proxy can give."""
    promises = {
        "ssl_certfile": settings.ssl_certfile,
        "ssl_keyfile": settings.ssl_keyfile,
        "host": "host" in settings.model_fields_set and is_loopback(settings.host),
    }
    if key := next((key for key, is_made in promises.items() if is_made), None):
        raise InvalidArgumentError(
            f"{key} has no effect under Ray, whose proxy listens: set it in Serve's http_options"
        )
