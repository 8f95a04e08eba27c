"""Runs CMake as a user would, on a machine with no driver and no toolkit unless a test adds one."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ENGINE = ROOT / "vendor" / "engine"
CUDA_13_WITHOUT_A_CARD = "sm_75, sm_80, sm_90, sm_100, sm_110, sm_120, PTX for sm_120"
KERNELS = Path("src/backends/cuda/kernels")
EMBEDDING = Path(__file__).resolve().parent / "embedding"

_BUILD_VARIABLE = re.compile("CUDA|CMAKE_ARGS|SKBUILD_|NVCC_|SUREFOOT_|PYTHONPATH")


def bare_environment(folder: Path) -> dict[str, str]:
    """This process's, with every nvcc and the driver hidden."""
    environment = {
        name: text for name, text in os.environ.items() if not _BUILD_VARIABLE.match(name)
    }
    path = []
    for index, entry in enumerate(map(Path, os.get_exec_path())):
        if (entry / "nvcc").exists():
            # The folder may be /usr/bin, whose other programs are needed.
            mirror = folder / f"bin-{index}"
            mirror.mkdir()
            for program in entry.iterdir():
                if program.name != "nvcc":
                    (mirror / program.name).symlink_to(program)
            path.append(str(mirror))
        else:
            path.append(str(entry))
    missing = str(folder / "missing")
    return environment | {
        "PATH": os.pathsep.join(path),
        "CUDA_HOME": missing,
        "SUREFOOT_CUDA_DRIVER": missing,
    }


@dataclass
class Configured:
    succeeded: bool
    log: str  # On one line, since CMake wraps its messages.

    @property
    def architectures(self) -> str | None:
        """None for a build without CUDA."""
        assert self.succeeded, self.log
        if "Building without CUDA" in self.log:
            return None
        return re.search(r"Building with CUDA [\d.]+: (.*?) --", self.log)[1]

    @property
    def warned(self) -> bool:
        return "CMake Warning" in self.log

    @property
    def error(self) -> str:
        assert not self.succeeded, self.log
        return self.log.partition("CMake Error")[2]


@dataclass
class Project:
    folder: Path
    environment: dict[str, str]
    source: Path = EMBEDDING
    engine: Path = ENGINE

    def configure(self, *options: str, launcher: tuple = (), **variables) -> Configured:
        """Forgets earlier options, but not the C++ compiler, which is slow to examine."""
        command = [
            *launcher,
            shutil.which("cmake"),
            "-S",
            self.source,
            "-B",
            self.folder,
            "-GNinja",
        ]
        command += ["-U*CUDA*", "-USUREFOOT_*", "-UGGML_*", "-ULLAMA_*"]
        if self.source == EMBEDDING:
            command.append(f"-DENGINE={self.engine}")
        done = self._run([*command, *options], variables)
        return Configured(done.returncode == 0, " ".join(done.stdout.split()))

    def build(self, target: str = "all") -> str:
        done = self._run([shutil.which("cmake"), "--build", self.folder, "--target", target], {})
        assert done.returncode == 0, done.stdout
        return done.stdout

    def embedded(self) -> tuple[int, str, bytes]:
        """Builds, and returns what embedded_kernels() does."""
        self.build()
        printed = subprocess.check_output([self.folder / "print_embedded"])
        version, architectures, fatbin = printed.split(b"\n", 2)
        return int(version), architectures.decode(), fatbin

    @property
    def fatbin(self) -> Path:
        return self.folder / "cuda" / "kernels.fatbin"

    def _run(self, command: list, variables: dict) -> subprocess.CompletedProcess:
        return subprocess.run(
            command,
            env=self.environment | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
