"""Decides where and how soon a model's next worker starts."""

import math
import time

# After this many failures on a GPU, the model goes to the CPU.
GPU_FAILURES = 3
# Seconds on the CPU before each further try. A try stalls every request for a load or two.
_GPU_RETRY_DELAYS = (60, 300, 1800)
# A worker that has lasted this long wipes out the failures before it.
_FORGIVING_SECONDS = 600
_LONGEST_PAUSE = 30


class Recovery:
    def __init__(self) -> None:
        self.failure_count = 0  # Ever.
        self.last_failure: str | None = None
        self.why_on_cpu: str | None = None
        self._failures = self._gpu_failures = self._fallbacks = 0  # Recent ones.
        self._calm_since = -math.inf
        self._retry_at = math.inf

    @property
    def pause(self) -> float:
        """In seconds. It keeps a worker that always fails from taking the whole machine."""
        excess = min(self._failures - GPU_FAILURES, 10)
        return min(2.0 ** (excess - 1), _LONGEST_PAUSE) if excess > 0 else 0

    @property
    def is_gpu_due(self) -> bool:
        return time.monotonic() >= self._retry_at

    def note_failure(self, cause: str, *, on_gpu: bool) -> None:
        if time.monotonic() - self._calm_since > _FORGIVING_SECONDS and not self.why_on_cpu:
            self._failures = self._gpu_failures = self._fallbacks = 0
        self._calm_since = time.monotonic()
        self.failure_count += 1
        self.last_failure = cause
        self._failures += 1
        self._gpu_failures += on_gpu
        if on_gpu and self._gpu_failures >= GPU_FAILURES:
            self.leave_gpu(f"{self._gpu_failures} workers failed on the GPU. The last: {cause}")

    def leave_gpu(self, reason: str) -> None:
        delay = _GPU_RETRY_DELAYS[min(self._fallbacks, len(_GPU_RETRY_DELAYS) - 1)]
        self._fallbacks += 1
        self._failures = 0
        self.why_on_cpu, self._retry_at = reason, time.monotonic() + delay

    def retry_gpu(self) -> None:
        """One more failure soon after is enough to leave it again."""
        self.why_on_cpu, self._retry_at = None, math.inf
        self._calm_since = time.monotonic()
