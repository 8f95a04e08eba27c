"""Builds the kernels with a real nvcc, and reads what came out."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cmake_project import Project

_SOURCE_POSITION = r"\s*\.loc\s+((\d+) \d+ \d+)(?:.*inlined_at (\d+ \d+ \d+))?"


@dataclass
class Kernel:
    local_memory: dict[str, int]  # Bytes of "stack frame", "spill stores" and "spill loads".
    registers: int
    ptx: str
    opcodes: list[str]  # SASS if there is a disassembler, else PTX.


@dataclass
class Module:
    architecture: int
    kernels: dict[str, Kernel]
    files: dict[int, Path]  # By their numbers in the PTX.

    def loads_from(self, kernel: str, file_name: str) -> list[int]:
        """The sizes of the kernel's global loads that this file makes, itself or by a helper."""
        owners = {}  # Of each source position, as last inlined.
        owner = None
        sizes = []
        for line in self.kernels[kernel].ptx.splitlines():
            if place := re.match(_SOURCE_POSITION, line):
                path = self.files[int(place[2])]
                is_helper = path.parent.name != "kernels" or path.name == "common.cuh"
                owner = owners[place[1]] = owners.get(place[3]) if is_helper else path.name
            load = re.search(r"\bld\.global\S*?(?:\.v(\d))?\.[a-z](\d+)\s", line)
            if load and owner == file_name:
                sizes.append(int(load[1] or 1) * int(load[2]) // 8)
        return sizes


def architectures_of(nvcc: str) -> set[int]:
    listing = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    return {int(number) for number in re.findall(r"sm_(\d+)", listing)}


def compile_module(
    project: Project, nvcc: str, architecture: int, disassembler: Path | None
) -> Module:
    """The added flags only report: they do not change the code."""
    kept = project.folder / "kept"
    kept.mkdir()
    configured = project.configure(
        "-DSUREFOOT_CUDA=ON",
        "-DSUREFOOT_WERROR=ON",
        f"-DCMAKE_CUDA_ARCHITECTURES={architecture}-real",
        f"-DCMAKE_CUDA_FLAGS=--resource-usage -lineinfo --keep '--keep-dir={kept}'",
        CUDACXX=nvcc,
    )
    assert configured.architectures == f"sm_{architecture}"
    usage = _sections(r"Function properties for (\w+)", project.build("surefoot_fatbin"))
    (ptx_file,) = kept.glob("kernels*.ptx")
    ptx = ptx_file.read_text()
    sass = _disassemble(disassembler, project.fatbin) if disassembler else None

    kernels = {}
    for name, body in _sections(r"\.entry (\w+)", ptx).items():
        sizes = re.findall(r"(\d+) bytes (stack frame|spill stores|spill loads)", usage[name])
        if sass is None:
            opcodes = re.findall(r"^[\s{]*(?:@\S+\s+)?([a-z][\w.:]+)\s", body, re.MULTILINE)
        else:
            opcodes = re.findall(r"/\*[0-9a-f]+\*/[\s{]+(?:@\S+\s+)?([A-Z][\w.]+)", sass[name])
        registers = int(re.search(r"Used (\d+) registers", usage[name])[1])
        kernels[name] = Kernel({kind: int(n) for n, kind in sizes}, registers, body, opcodes)
    files = {int(index): Path(path) for index, path in re.findall(r'\.file\s+(\d+) "(.*?)"', ptx)}
    return Module(architecture, kernels, files)


def _disassemble(cuobjdump: Path, fatbin: Path) -> dict[str, str]:
    listing = subprocess.run(
        [cuobjdump, "-sass", fatbin],
        env=os.environ | {"NVDISASM_PATH": str(cuobjdump.parent)},
        capture_output=True,
        text=True,
        check=True,
    )
    return _sections(r"Function : (\w+)", listing.stdout)


def _sections(heading: str, text: str) -> dict[str, str]:
    parts = re.split(heading, text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))
