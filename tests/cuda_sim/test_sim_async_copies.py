"""cp.async delivers its data only at the wait that covers it, and each misuse is caught."""

import numpy as np
import pytest
from raw_driver import Gpu, probe

WARP = (32, 1, 1)
VALUES = np.arange(1024, dtype=np.float32)
LANES = np.arange(32)


def run(gpu, kernel, number=0, source_offset=0):
    out = gpu.allocate(512)
    parameter = probe(out, gpu.upload(VALUES) + source_offset, number)
    return gpu.run(kernel, parameter, block=WARP), out


def test_copies_of_each_size_land_at_their_waits(either_gpu):
    code, out = run(either_gpu, "read_stage")
    assert code == 0
    expected = [4 * LANES, LANES, 128 + LANES, 256 + LANES]
    assert (either_gpu.download(out, 128).reshape(4, 32) == expected).all()


@pytest.mark.parametrize(
    ("kernel", "number", "expected"),
    [("read_stage_after_barrier", 0, LANES), ("read_neighbours_copy", 1, LANES ^ 1)],
)
def test_a_wait_and_a_barrier_show_a_copy_to_others(gpu, kernel, number, expected):
    code, out = run(gpu, kernel, number)
    assert code == 0
    assert (gpu.download(out, 32) == expected).all()


@pytest.mark.parametrize(
    ("kernel", "number", "phrase"),
    [
        ("read_stage", 1, "where a cp.async is in flight"),
        ("read_stage_after_barrier", 1, "where a cp.async is in flight"),
        ("read_open_group", 0, "where a cp.async is in flight"),
        ("overwrite_stage", 0, "write of shared memory"),
        ("read_neighbours_copy", 0, "shared memory"),
        ("copy_over_what_others_read", 0, "shared memory"),
        ("copy_without_wait", 0, "a cp.async that no wait covered"),
    ],
)
def test_missing_waits(gpu, fails, kernel, number, phrase):
    fails(run(gpu, kernel, number)[0], 719, f"kernel {kernel}", phrase)


def test_without_checks_an_early_read_gives_nan(start, probes_fatbin):
    gpu = start("--fast").load(probes_fatbin)
    code, out = run(gpu, "read_stage", 1)
    assert code == 0
    assert np.isnan(gpu.download(out, 32)).all()


@pytest.mark.parametrize(
    ("target_offset", "source_offset", "code", "phrase"),
    [
        (8, 0, 716, "multiple of 16"),
        (0, 8, 716, "multiple of 16"),
        (512, 0, 700, "of a shared variable of 512 bytes"),
        (0, 4096, 700, "of an allocation of 4096 bytes"),
    ],
)
def test_bounds_and_alignment(either_gpu, fails, target_offset, source_offset, code, phrase):
    fails(run(either_gpu, "copy_without_wait", target_offset, source_offset)[0], code, phrase)


def test_a_failed_launch_leaves_no_copy_in_flight(gpu, simulator, probes_fatbin):
    assert run(gpu, "read_stage", 1)[0] == 719
    simulator.reset("--kernels probes")
    assert run(Gpu(simulator.path).load(probes_fatbin), "read_stage")[0] == 0
