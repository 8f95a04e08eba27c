"""Real fatbins, from a real nvcc, for the stand-in's own tests."""

import functools
import subprocess
import tempfile
from pathlib import Path

PROBES = Path(__file__).parent / "kernels" / "probes.cu"
BACKEND = Path(__file__).parents[2] / "vendor" / "engine" / "src" / "backends" / "cuda"
SYMBOL = "sf_sources_probes"


@functools.cache
def compile_fatbin(nvcc, source, *codes, compression="speed"):
    """`codes` are such as sm_80, for machine code, and compute_80, for PTX."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernels.cu"
        path.write_text(source)
        command = [nvcc, "-fatbin", "-Wno-deprecated-gpu-targets", f"-DSF_SOURCES_SYMBOL={SYMBOL}"]
        command += [f"-I{PROBES.parents[1]}", f"-I{BACKEND}"]
        command += [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes]
        if compression != "none":
            command.append("-Xfatbin=-compress-all")
        command += [f"--compress-mode={compression}", path, "-o", path.with_suffix(".fatbin")]
        subprocess.run(command, check=True)
        return path.with_suffix(".fatbin").read_bytes()
