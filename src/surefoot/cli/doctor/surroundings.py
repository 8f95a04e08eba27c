"""What the doctor can learn without the engine."""

import importlib.metadata
import os
import platform
import re
import struct
import sys
from contextlib import suppress
from pathlib import Path

from surefoot.cli.doctor.report import Facts, Report
from surefoot.native.diagnosis.search import system_candidates
from surefoot.util.version import VERSION

# By name and not by prefix, since reports get pasted in public and a variable may hold a key.
_VARIABLES = (
    "SUREFOOT_LIB_PATH",
    "SUREFOOT_CPU",
    "SUREFOOT_CUDA_DRIVER",
    "SUREFOOT_CUDA_PROFILE",
    "SUREFOOT_GPU_TIMEOUT",
    "SUREFOOT_CACHE",
    "CUDA_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH",
    "LLAMA_CPP_LIB_PATH",
)
# Where the engine looks for the driver, besides the dynamic linker's folders.
_DRIVER_FOLDERS = ("/usr/lib/wsl/lib", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib")
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def installation() -> Facts:
    return {
        "surefoot": VERSION,
        "folder": str(Path(__file__).parents[2]),
        "python": platform.python_version(),
        "python_bits": 8 * struct.calcsize("P"),
        "executable": sys.executable,
        "system": platform.platform(),
        "pillow": _version_of("pillow"),
    }


def _version_of(package: str) -> str | None:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return None


def variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _VARIABLES if name in os.environ}


def note_ignored_variables(report: Report) -> None:
    if report.environment.get("LLAMA_CPP_LIB_PATH"):
        report.add(
            "note",
            "library",
            "LLAMA_CPP_LIB_PATH is ignored, since it names llama.cpp's library. To use another "
            "build of Surefoot's engine, set SUREFOOT_LIB_PATH",
        )


def cpu_name() -> str:
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text(errors="replace")
        if found := re.search(r"^model name\s*: (.+)", text, re.MULTILINE):
            return found[1].strip()
    return platform.processor() or platform.machine()


def driver_file() -> Path | None:
    """One with the NVIDIA driver's name and place, whether or not it loads."""
    if sys.platform == "win32":
        paths = system_candidates("nvcuda.dll")
    else:
        paths = [Path(folder, "libcuda.so.1") for folder in _DRIVER_FOLDERS]
        paths += system_candidates("libcuda.so.1")
    return next(filter(os.path.lexists, paths), None)


def has_nvidia_card() -> bool:
    """Linux lists it whether or not there is a driver. Elsewhere, this is False."""
    with suppress(OSError):
        return any(
            (device / "vendor").read_text().startswith(_NVIDIA)
            and (device / "class").read_text().startswith(_DISPLAY_CLASS)
            for device in _PCI_DEVICES.iterdir()
        )
    return False
