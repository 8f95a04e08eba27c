"""Holds a request for a GPU against what is there, so that none is skipped in silence."""

import re
from pathlib import Path

from surefoot.errors import DeviceError, DeviceWarning, InvalidArgumentError
from surefoot.warn import warn

_NO_BACKEND = "this build of Surefoot has no GPU backend"

# On Linux, in a container, and under WSL2.
_DRIVER_SIGNS = ("/proc/driver/nvidia/version", "/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")


def check_device(device: str | None, n_gpu_layers: int | None) -> None:
    device = str(device or "auto")  # Some callers pass a torch.device.
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InvalidArgumentError(
            f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}"
        )
    if device.startswith("cuda"):
        raise DeviceError(f"device={device!r} is required, but {_NO_BACKEND}: use device='cpu'")
    if device == "cpu" or n_gpu_layers == 0:
        return
    if n_gpu_layers is not None:
        reason = f"n_gpu_layers={n_gpu_layers} asks for a GPU"
    elif any(Path(sign).exists() for sign in _DRIVER_SIGNS):
        reason = "An NVIDIA driver is present"
    else:
        return
    warn(
        f"{reason}, but {_NO_BACKEND}, so the model runs on the CPU. "
        "Pass device='cpu' to silence this",
        DeviceWarning,
    )
