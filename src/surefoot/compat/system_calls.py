"""llama.cpp's C functions for the whole process, which programs call as they start."""

from surefoot.errors import DeviceError
from surefoot.native import c_values, system

__all__ = [
    "llama_backend_free",
    "llama_backend_init",
    "llama_log_callback",
    "llama_log_set",
    "llama_supports_gpu_offload",
]

llama_log_callback = c_values.LogCallback


def llama_backend_init() -> None:
    """Does nothing: the engine needs no setting up."""


def llama_backend_free() -> None:
    """Does nothing: each model frees what it holds."""


def llama_log_set(log_callback: object, user_data: object, /) -> None:
    """Does nothing: the engine prints nothing, and Python's logs go to the logger `surefoot`."""


def llama_supports_gpu_offload() -> bool:
    """Whether this build has CUDA kernels, and the driver finds a GPU."""
    try:
        return system.build_info().cuda_version is not None and system.gpu_count() > 0
    except DeviceError:
        return False
