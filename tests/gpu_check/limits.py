"""Measures the limits that `surefoot doctor` does not: the host's memory, and the tensor cores."""

import time

from gpu_check.timing import emit, read_job
from surefoot.cli.bandwidth import read_bandwidth
from surefoot.native.system import system_info

_SIZE, _PRODUCTS, _TRIALS = 8192, 10, 3


def matrix_tflops() -> float | None:
    """PyTorch's, in F16. The values are random, since a card multiplies zeros faster."""
    try:
        import torch
    except ImportError:
        return None
    if not torch.cuda.is_available():
        return None
    left, right = torch.randn(2, _SIZE, _SIZE, device="cuda", dtype=torch.float16)
    # Pascal is slow in F16, and has only its FP32 rate to offer.
    if torch.cuda.get_device_capability() < (7, 0):
        left, right = left.float(), right.float()
    times = []
    for _ in range(_TRIALS):
        started = time.perf_counter()
        for _ in range(_PRODUCTS):
            left @ right
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return 2 * _SIZE**3 * _PRODUCTS / min(times) / 1e12


def main() -> None:
    emit(host_gb_per_second=read_bandwidth(system_info().usable_cores) / 1e9)
    if read_job()["uses_torch"] and (tflops := matrix_tflops()):
        emit(matrix_tflops=tflops)
    else:
        print("There is no PyTorch for this card, so no share of matrix throughput is given")


if __name__ == "__main__":
    main()
