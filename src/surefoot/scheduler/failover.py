"""Moves a model to the CPU when its GPU fails, and back when the GPU may work again."""

import logging
import math
import time
from dataclasses import replace

from surefoot.errors import (
    DeviceError,
    DeviceLostError,
    DeviceWarning,
    ModelFileError,
    NumericError,
    SurefootError,
)
from surefoot.native.context import Context, ContextSettings, Device, Weights
from surefoot.util.interrupts import reraise_interrupt
from surefoot.util.warn import warn

_logger = logging.getLogger("surefoot")

# Seconds before each further try. Loading onto a GPU that fails again stalls a request for nothing.
_RETRY_DELAYS = (0, 5, 30, 120, 600)


class Failover:
    """A move empties every sequence's cache. Requests then replay, as they do after an eviction."""

    def __init__(self, context: Context, settings: ContextSettings, *, recovers: bool) -> None:
        self._context = context
        self._settings = settings
        self._gpu_layers = context.gpu_layers()
        self._recovers = recovers
        self._fault: DeviceError | None = None  # Why the model has left its GPU.
        self._failures = 0
        self._failed_at = -math.inf

    @property
    def has_fault(self) -> bool:
        return self._fault is not None

    def is_gpu_fault(self, error: SurefootError) -> bool:
        """NaN may be the weights' fault too, but only the CPU can tell."""
        return isinstance(error, DeviceError | NumericError) and self._context.gpu_layers() > 0

    def leave_gpu(self, error: SurefootError) -> None:
        """Warns if requests can go on, and raises if not."""
        fault = error if isinstance(error, DeviceError) else _suspect(error)
        # A model that will not run on the CPU only waits there, so it is not worth repacking.
        weights = self._settings.weights if self._recovers else Weights.MAPPED
        self._note(fault)
        try:
            self._context.move(replace(self._settings, device=Device.CPU, weights=weights))
        except ModelFileError as obstacle:
            reraise_interrupt()
            raise type(fault)(f"{fault}. {obstacle}") from None
        if not self._recovers:
            raise fault from None
        is_lost = isinstance(fault, DeviceLostError)
        outlook = "for the rest of this process" if is_lost else "and tries the GPU again later"
        warn(f"{fault}. The model carries on from the CPU, {outlook}", DeviceWarning)

    def is_retry_due(self, *, has_new_request: bool) -> bool:
        if self._fault is None:
            return False
        if not self._recovers:
            return True
        delay = _RETRY_DELAYS[min(self._failures, len(_RETRY_DELAYS)) - 1]
        is_lost = isinstance(self._fault, DeviceLostError)
        return has_new_request and not is_lost and time.monotonic() >= self._failed_at + delay

    def retry_gpu(self) -> None:
        """Raises only if requests cannot go on without the GPU."""
        try:
            if isinstance(self._fault, DeviceLostError):
                raise DeviceLostError(*self._fault.args)
            self._context.move(replace(self._settings, device=Device.REQUIRE_GPU))
        except SurefootError as error:
            reraise_interrupt()
            self._note(error if isinstance(error, DeviceError) else DeviceError(str(error)))
            if not self._recovers:
                raise
            _logger.info("The GPU is still unusable: %s", error)
            return
        self._fault = None
        _logger.info("The model is back on the GPU:\n%s", self._context.placement())
        notice, layers = self._context.notice(), self._context.gpu_layers()
        if not notice and layers < self._gpu_layers:
            notice = f"only {layers} layers fit the GPU's free memory now, not {self._gpu_layers}"
        self._gpu_layers = layers
        if notice:
            warn(describe_notice(notice, self._context), DeviceWarning)

    def _note(self, fault: DeviceError) -> None:
        now = time.monotonic()
        was_healthy = self._fault is None and now - self._failed_at > 2 * _RETRY_DELAYS[-1]
        self._failures = 1 if was_healthy else self._failures + 1
        self._failed_at = now
        self._fault = type(fault)(*fault.args)  # Without the frames that its traceback would keep.


def describe_notice(notice: str, context: Context) -> str:
    """Why the model is not where it was wanted, and where it is."""
    if not context.gpu_layers():
        return f"The model runs on the CPU, because {notice}. Pass device='cpu' to silence this"
    devices = ", ".join(device.device for device in context.placement())
    return f"The model runs on {devices}, but {notice}"


def _suspect(error: SurefootError) -> DeviceError:
    return DeviceError(
        f"The GPU's result failed the finite check ({str(error).split(':')[0]}). Unless the CPU "
        "fails in the same way, the GPU is at fault: check its cooling, overclocking and driver"
    )
