"""The engines that are compared, and how to run a script under each."""

import compileall
import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

OURS, RELEASE, PEER = "ours", "release", "peer"

# What the last release runs on a CPU for which today's tree has a newer kernel set.
_RELEASED_KERNELS = {"avx-vnni": "avx2", "avx512-bf16": "avx512", "neon-i8mm": "neon-dotprod"}


@dataclass(frozen=True)
class Side:
    name: str
    package: str
    python: str
    environment: dict[str, str]

    def command(self, script: str) -> list[str]:
        return [self.python, str(Path(__file__).with_name(script))]

    def run(self, script: str, job: dict[str, object]) -> dict[str, float]:
        """For a script that reads a job as JSON, and prints its figures as JSON."""
        finished = subprocess.run(
            self.command(script),
            input=json.dumps(job | {"package": self.package}),
            env=self.environment,
            stdout=subprocess.PIPE,
            text=True,
        )
        if finished.returncode:
            sys.exit(f"The {self.name} side failed on {job['model']}: status {finished.returncode}")
        return json.loads(finished.stdout)


def our_side() -> Side:
    # pip compiled the other sides. A source tree without bytecode takes twice as long to import.
    compileall.compile_dir(Path(importlib.util.find_spec("surefoot").origin).parent, quiet=1)
    return Side(OURS, "surefoot", sys.executable, dict(os.environ))


def peer_side(python: str) -> Side:
    return Side(PEER, "llama_cpp", python, _without("PYTHONPATH"))


def release_side(folder: Path) -> Side:
    """`folder` is where pip's `--target` put the release."""
    if not (folder / "surefoot").is_dir():
        # Python would quietly import today's package instead.
        sys.exit(f"{folder} holds no release of Surefoot")
    environment = _without("SUREFOOT_LIB_PATH") | {"PYTHONPATH": str(folder.absolute())}
    if kernels := _RELEASED_KERNELS.get(environment.get("SUREFOOT_CPU", "")):
        environment["SUREFOOT_CPU"] = kernels
    return Side(RELEASE, "surefoot", sys.executable, environment)


def _without(variable: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != variable}
