"""The engine's build, and the machine as the engine sees it."""

import os
from ctypes import c_int32
from dataclasses import dataclass

from surefoot.native import abi
from surefoot.native.library import engine


@dataclass(frozen=True)
class BuildInfo:
    compiler: str
    target: str
    cuda_version: str | None
    cuda_architectures: str | None


@dataclass(frozen=True)
class SystemInfo:
    cpu_kernels: str
    cpu_features: tuple[str, ...]
    usable_cores: int
    available_memory: int


@dataclass(frozen=True)
class DriverInfo:
    path: str
    cuda_version: str | None


@dataclass(frozen=True)
class GpuInfo:
    name: str
    architecture: str
    memory: int


@dataclass(frozen=True)
class GpuHealth:
    free_memory: int
    uses_tensor_cores: bool
    runs_ptx: bool


@dataclass(frozen=True)
class GpuBandwidth:
    memory_gb_per_second: float
    bus_gb_per_second: float


def build_info() -> BuildInfo:
    engine().sf_build_get_info(info := abi.BuildInfo())
    return BuildInfo(
        str(info.compiler),
        str(info.target),
        _cuda_version(info.cuda_version),
        str(info.cuda_architectures) or None,
    )


def system_info() -> SystemInfo:
    engine().sf_system_get_info(info := abi.SystemInfo())
    features = tuple(str(info.cpu_features).split())
    return SystemInfo(str(info.cpu_kernels), features, info.usable_cores, info.available_memory)


def driver_info() -> DriverInfo | None:
    """A broken driver can crash or hang this function, and those below."""
    engine().sf_driver_get_info(info := abi.DriverInfo())
    if not info.path:
        return None
    return DriverInfo(os.fsdecode(info.path), _cuda_version(info.cuda_version))


def gpu_count() -> int:
    engine().sf_gpu_count(count := c_int32())
    return count.value


def gpu_info(ordinal: int) -> GpuInfo:
    engine().sf_gpu_get_info(ordinal, info := abi.GpuInfo())
    return GpuInfo(info.name.decode(errors="replace"), f"sm_{info.architecture}", info.memory)


def check_gpu(ordinal: int) -> GpuHealth:
    """Raises a `DeviceError` for a GPU that a model would not be put on."""
    engine().sf_gpu_check(ordinal, health := abi.GpuHealth())
    return GpuHealth(health.free_memory, bool(health.uses_tensor_cores), bool(health.runs_ptx))


def measure_gpu(ordinal: int) -> GpuBandwidth:
    engine().sf_gpu_measure(ordinal, bandwidth := abi.GpuBandwidth())
    return GpuBandwidth(bandwidth.memory / 1e9, bandwidth.bus / 1e9)


def _cuda_version(number: int) -> str | None:
    return f"{number // 1000}.{number % 1000 // 10}" if number > 0 else None
