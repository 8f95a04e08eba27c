"""Whether a build must fetch nvcc. pip asks before CMake is installed, so this repeats how
CudaOptions.cmake and CudaCompiler.cmake read the switches and look for a toolkit."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping

ConfigSettings = Mapping[str, str | list[str]] | None

SWITCHES = ("SUREFOOT_CUDA", "GGML_CUDA", "LLAMA_CUDA", "LLAMA_CUBLAS", "GGML_CUBLAS")
NOT_ON = {"", "AUTO", "0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND"}
USUAL_ROOTS = ("/usr/local/cuda", "/opt/cuda")


def needs_nvcc(config_settings: ConfigSettings) -> bool:
    defines = _cmake_defines(config_settings)
    is_asked_for = any(defines.get(switch, "").upper() not in NOT_ON for switch in SWITCHES)
    return is_asked_for and not defines.get("SUREFOOT_FATBIN") and not _has_nvcc(defines)


def _has_nvcc(defines: Mapping[str, str]) -> bool:
    if defines.get("CMAKE_CUDA_COMPILER") or os.environ.get("CUDACXX"):
        return True
    named = [defines.get("CUDAToolkit_ROOT"), *map(os.environ.get, ("CUDA_HOME", "CUDA_PATH"))]
    roots = [root for root in named if root] or USUAL_ROOTS
    folders = [*(os.path.join(root, "bin") for root in roots), *os.get_exec_path()]
    return shutil.which("nvcc", path=os.pathsep.join(folders)) is not None


def _cmake_defines(config_settings: ConfigSettings) -> dict[str, str]:
    """The -D options that scikit-build-core will pass to CMake. Later ones win."""
    settings = {
        key.removeprefix("skbuild."): [value] if isinstance(value, str) else value
        for key, value in (config_settings or {}).items()
    }
    arguments = [
        f"-D{key.removeprefix('cmake.define.')}={values[-1]}"
        for key, values in settings.items()
        if key.startswith("cmake.define.")
    ]
    arguments += [f"-D{pair}" for pair in _split(os.environ.get("SKBUILD_CMAKE_DEFINE", ""))]
    arguments += _split(
        os.environ.get("SKBUILD_CMAKE_ARGS") or ";".join(settings.get("cmake.args", []))
    )
    arguments += shlex.split(os.environ.get("CMAKE_ARGS", ""))

    defines = {}
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        option = f"-D{argument}" if previous == "-D" else argument
        if match := re.fullmatch(r"-D\s*(\w+)(?::\w+)?=(.*)", option):
            defines[match[1]] = match[2]
    return defines


def _split(items: str) -> list[str]:
    return [item.strip() for item in items.split(";") if item.strip()]
