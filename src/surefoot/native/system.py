"""The machine, as the engine sees it."""

from dataclasses import dataclass

from surefoot.native import abi
from surefoot.native.library import engine


@dataclass(frozen=True)
class SystemInfo:
    cpu_kernels: str
    usable_cores: int
    available_memory: int


def system_info() -> SystemInfo:
    engine().sf_system_get_info(info := abi.SystemInfo())
    return SystemInfo(str(info.cpu_kernels), info.usable_cores, info.available_memory)
