"""What the server counts, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, namespace="surefoot", registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, ["model"], namespace="surefoot", registry=registry)

        def histogram(name: str, text: str, label: str) -> Histogram:
            return Histogram(name, text, [label], "surefoot", registry=registry, buckets=_SECONDS)

        self.requests = counter("requests", "HTTP requests that have ended", "route", "status")
        self.request_seconds = histogram("request_seconds", "Until the last byte", "route")
        self.first_token_seconds = histogram(
            "first_token_seconds", "From a request to its first token", "model"
        )
        self.prompt_tokens = counter("prompt_tokens", "Tokens of prompts and inputs", "model")
        self.generated_tokens = counter("generated_tokens", "Tokens of replies", "model")
        self.worker_failures = counter("worker_failures", "Workers that were lost", "model")
        self.resumed = counter("resumed_tasks", "Tasks that a new worker took over", "model")
        self.tasks = gauge("tasks", "Replies and other tasks that run or wait")
        self.cached_positions = gauge("kv_cache_positions", "Positions in the KV cache")
        self.loaded = gauge("model_loaded", "1 if a worker holds the model")
        self.on_gpu = gauge("model_on_gpu", "1 if any of its layers is on a GPU")
        self.degraded = gauge("model_degraded", "1 if /health reports a problem with the model")
