"""Where a model would run, and what it would read, found without loading its weights."""

from ctypes import c_int64
from dataclasses import dataclass, fields

from surefoot.native import abi
from surefoot.native.context import ContextSettings
from surefoot.native.library import engine
from surefoot.native.model_file import ModelFile
from surefoot.native.ptx_notice import announcing_compilation

_MOST_DEVICES = 256


@dataclass(frozen=True)
class DeviceForecast:
    """See `sf_device_forecast`."""

    device: str
    first_layer: int
    layer_count: int
    free_bytes: int
    weight_bytes: int
    streamed_bytes: int
    buffer_bytes: int
    cache_bytes: int
    guest_layer_count: int


@dataclass(frozen=True)
class Forecast:
    context_length: int
    trained_context_length: int
    affordable_length: int
    devices: tuple[DeviceForecast, ...]
    notice: str


def forecast(file: ModelFile, settings: ContextSettings) -> Forecast:
    found, devices = abi.Forecast(), (abi.DeviceForecast * _MOST_DEVICES)()
    with announcing_compilation(settings.device):
        engine().sf_model_forecast(
            file.handle.pointer, settings.params(), found, devices, len(devices)
        )
    return Forecast(
        found.context_length,
        found.trained_context_length,
        found.affordable_length,
        tuple(map(_device, devices[: found.device_count])),
        found.notice.decode(errors="replace"),
    )


def cache_bytes_per_token(
    file: ModelFile, settings: ContextSettings, prompt_tokens: int, generated_tokens: int
) -> int:
    """For the token in the middle of a reply. See `sf_model_cache_reads`."""
    length = prompt_tokens + (generated_tokens + 1) // 2
    engine().sf_model_cache_reads(file.handle.pointer, settings.params(), length, size := c_int64())
    return size.value


def _device(found: abi.DeviceForecast) -> DeviceForecast:
    names = [each.name for each in fields(DeviceForecast) if each.name != "device"]
    return DeviceForecast(found.name.decode(), **{name: getattr(found, name) for name in names})
