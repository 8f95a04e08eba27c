"""Measures the machine's ceilings: how fast it reads memory, and how fast it multiplies."""

import argparse
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from results import Resources
from surefoot.cli.bandwidth import read_bandwidth
from surefoot.native.system import system_info

_AVX2 = ["-mavx2", "-mfma"]
# The instructions of each kernel set. The generic one has none of its own, and so no ceiling.
COMPILER_FLAGS = {
    "avx2": _AVX2,
    "avx-vnni": [*_AVX2, "-mavxvnni"],
    "avx512": [*_AVX2, "-mavx512f", "-mavx512vnni"],
    "avx512-bf16": [*_AVX2, "-mavx512f", "-mavx512vnni"],
    "neon": ["-march=armv8-a"],
    "neon-dotprod": ["-march=armv8.2-a+dotprod"],
    "neon-i8mm": ["-march=armv8.2-a+dotprod+i8mm"],
}


@contextmanager
def ceiling_meter(kernels: str, threads: int) -> Iterator[Callable[[], Resources]]:
    """Gives a function that measures what the machine does in a second, with these kernels."""
    if kernels not in COMPILER_FLAGS:
        yield lambda: Resources(read_bytes=read_bandwidth(threads))
        return
    with TemporaryDirectory() as folder:
        program, source = Path(folder, "ceilings"), Path(__file__).with_suffix(".cpp")
        flags = ["-std=c++20", "-O2", "-pthread", *COMPILER_FLAGS[kernels]]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)

        def measure() -> Resources:
            int8, fp32 = map(float, subprocess.check_output([program, str(threads)]).split())
            return Resources(int8, fp32, read_bandwidth(threads))

        yield measure


if __name__ == "__main__":
    from report import describe_ceilings

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=system_info().usable_cores)
    parser.add_argument("--kernels", choices=COMPILER_FLAGS, default=system_info().cpu_kernels)
    options = parser.parse_args()
    with ceiling_meter(options.kernels, options.threads) as measure_ceilings:
        print(describe_ceilings(measure_ceilings()))
