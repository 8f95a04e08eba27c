"""scikit-build-core's backend, plus NVIDIA's compiler where CUDA is asked for without a toolkit."""

import importlib.metadata
import os

from scikit_build_core import build as scikit_build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

from nvcc_need import ConfigSettings, needs_nvcc

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

# CUDA 12's packages have no nvcc. Only 13.0 writes PTX that every driver from 580 takes.
# Each part is pinned because nvcc's own requirements would take parts of later releases.
NVCC_REQUIREMENTS = [
    "nvidia-cuda-cccl==13.0.*",
    "nvidia-cuda-crt==13.0.*",
    "nvidia-cuda-nvcc==13.0.*",
    "nvidia-cuda-runtime==13.0.*",
    "nvidia-nvvm==13.0.*",
]


def get_requires_for_build_wheel(config_settings: ConfigSettings = None) -> list[str]:
    return scikit_build.get_requires_for_build_wheel(config_settings) + _nvcc(config_settings)


def get_requires_for_build_editable(config_settings: ConfigSettings = None) -> list[str]:
    return scikit_build.get_requires_for_build_editable(config_settings) + _nvcc(config_settings)


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    _offer_nvcc_to_cmake()
    return scikit_build.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings = None,
    metadata_directory: str | None = None,
) -> str:
    _offer_nvcc_to_cmake()
    return scikit_build.build_editable(wheel_directory, config_settings, metadata_directory)


def _nvcc(config_settings: ConfigSettings) -> list[str]:
    return NVCC_REQUIREMENTS if needs_nvcc(config_settings) else []


def _offer_nvcc_to_cmake() -> None:
    """The package puts nvcc on no search path. CMake takes it only if it finds no toolkit."""
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc") or []
    except importlib.metadata.PackageNotFoundError:
        return
    for file in files:
        if file.name in ("nvcc", "nvcc.exe"):
            os.environ["SUREFOOT_PYPI_NVCC"] = str(file.locate())
