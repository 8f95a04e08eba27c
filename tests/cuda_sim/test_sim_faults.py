"""--fail and --corrupt."""

import ctypes

import numpy as np
import pytest
from raw_driver import NOT_READY, Gpu, probe

VALUES = np.arange(1, 1025, dtype=np.float32)
RESULT = ctypes.byref(ctypes.c_uint64())


def copy_and_launch(gpu):
    """One each of alloc, copy, launch and sync, and the first code that is not success."""
    address = ctypes.c_uint64()
    if code := gpu.code("cuMemAlloc_v2", ctypes.byref(address), 8):
        return code
    gpu.call("cuMemcpyDtoDAsync_v2", address.value, address.value + 4, 4, gpu.stream)
    return gpu.run("bounded", probe())


@pytest.mark.parametrize("kind", ["launch", "copy", "alloc", "sync"])
@pytest.mark.parametrize(("code", "afterwards"), [(102, 0), (719, 719)])
def test_the_nth_fails_and_only_sticky_codes_last(simulator, gpu, kind, code, afterwards):
    assert copy_and_launch(gpu) == 0
    simulator.set_faults(f"--fail {kind}:2:{code}")
    assert [copy_and_launch(gpu) for _ in range(3)] == [0, code, afterwards]
    assert [simulator.counters()[name] for name in ("faults", "violations")] == [1, 0]


def test_kernels_in_graphs_count_and_fail_at_the_wait(simulator, gpu):
    graph = gpu.graph([("bounded", probe())] * 3)
    simulator.set_faults("--fail launch:5:999")
    for code in (0, 999, 0):
        assert gpu.code("cuGraphLaunch", graph, gpu.stream) == 0
        assert gpu.wait() == code


def test_any_counts_every_call_and_flags_repeat(simulator, start):
    gpu = start()
    simulator.set_faults("--fail any:2:999 --fail any:4:2")
    assert [gpu.code("cuDeviceGetCount", RESULT) for _ in range(5)] == [0, 999, 0, 2, 0]


def test_cleanup_that_is_made_to_fail_still_takes_effect(simulator, start):
    gpu = start()
    address = gpu.allocate(4)
    simulator.set_faults("--fail any:1:999")
    assert gpu.code("cuMemFree_v2", address) == 999
    assert simulator.counters()["live_device_bytes"] == 0


def test_a_sticky_code_outlasts_the_context_and_spares_other_devices(simulator, start):
    gpu = start("--gpus 2 --fail alloc:2:700")
    address = gpu.allocate(4)
    assert gpu.code("cuMemAlloc_v2", RESULT, 4) == 700
    assert gpu.code("cuMemFree_v2", address) == 700
    gpu.call("cuDevicePrimaryCtxRelease_v2", 0)
    assert simulator.counters()["live_device_bytes"] == 0
    assert gpu.code("cuDevicePrimaryCtxRetain", RESULT, 0) == 700
    assert Gpu(simulator.path, 1).allocate(4) != 0


@pytest.mark.parametrize(
    "fault", ["hang", "copy:1:hang", "alloc:1:hang", "sync:1:hang", "any:2:hang"]
)
def test_a_hung_device(simulator, gpu, fault):
    address, pinned = gpu.allocate(4), gpu.pinned(1).ctypes.data
    simulator.set_faults(f"--fail {fault}")
    assert copy_and_launch(gpu) == NOT_READY
    assert gpu.wait() == NOT_READY
    assert [simulator.counters()[name] for name in ("syncs", "violations")] == [0, 0]
    blocking_calls = [
        ("cuMemFree_v2", address),
        ("cuMemFreeHost", pinned),
        ("cuModuleUnload", gpu.module),
        ("cuStreamSynchronize", gpu.stream),
        ("cuCtxSynchronize",),
        ("cuDevicePrimaryCtxRelease_v2", 0),
    ]
    for call in blocking_calls:
        assert gpu.code(*call) == 702
        assert simulator.last_violation().startswith(f"{call[0]}: this call would block for ever")
    assert simulator.counters()["violations"] == len(blocking_calls)


def computed_values(gpu):
    out = gpu.allocate(VALUES.nbytes)
    assert gpu.run("add_number", probe(out, gpu.upload(VALUES)), grid=(16, 1, 1)) == 0
    return out


def test_corruption_spoils_only_large_computed_results(simulator, gpu):
    out = computed_values(gpu)
    simulator.set_faults("--corrupt nan:2")
    assert (gpu.download(gpu.upload(VALUES), 1024) == VALUES).all()
    assert (gpu.download(out, 1024) == VALUES).all()
    assert np.isnan(gpu.download(out, 16)).all()
    assert (gpu.download(out, 15) == VALUES[:15]).all()

    moved = gpu.allocate(VALUES.nbytes)
    gpu.call("cuMemcpyDtoD_v2", moved, out, VALUES.nbytes)
    gpu.call("cuMemcpyHtoD_v2", moved, VALUES.ctypes.data, 400)
    assert np.isnan(gpu.download(moved, 1024)).tolist() == [False] * 100 + [True] * 924


@pytest.mark.parametrize("variant", ["", "--fast"])
def test_noise_is_about_thirty_percent(start, probes_fatbin, variant):
    gpu = start(f"--corrupt noise {variant}").load(probes_fatbin)
    ratios = gpu.download(computed_values(gpu), 1024) / VALUES
    assert ratios.std() == pytest.approx(0.3, abs=0.03)
