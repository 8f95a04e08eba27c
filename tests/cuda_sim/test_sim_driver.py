"""Contexts, memory, streams and graphs: the rules that hardware enforces only sometimes."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from raw_driver import NOT_READY, Gpu, RawDriver, probe

VALUES = np.arange(64, dtype=np.float32)
RESULT = ctypes.byref(ctypes.c_uint64())


def test_each_card_is_as_described(start):
    gpu = start("--cc 6.1,12.0 --vram-mb 1,0.5 --driver 12.4")
    assert gpu.get("cuDriverGetVersion") == 12040
    assert gpu.get("cuDeviceGetCount") == 2
    capabilities = [gpu.get("cuDeviceGetAttribute", part, d) for d in (0, 1) for part in (75, 76)]
    assert capabilities == [6, 1, 12, 0]
    assert [gpu.get("cuDeviceTotalMem_v2", d) for d in (0, 1)] == [2**20, 2**19]
    assert gpu.code("cuDeviceGet", RESULT, 2) == 101


@pytest.mark.parametrize(("visible", "majors"), [("2,0", [9, 7]), ("1,7,0", [8])])
def test_visible_devices(start, monkeypatch, visible, majors):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpu = start("--cc 7.0,8.0,9.0")
    count = gpu.get("cuDeviceGetCount")
    assert [gpu.get("cuDeviceGetAttribute", 75, d) for d in range(count)] == majors


@pytest.mark.parametrize(
    ("flags", "visible", "code"), [("--gpus 0", "0", 100), ("", "", 100), ("--stub", "0", 34)]
)
def test_no_usable_device(simulator, monkeypatch, flags, visible, code):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    simulator.reset(flags)
    assert RawDriver(simulator.path).code("cuInit", 0) == code


def test_a_context_is_current_in_one_thread_only(simulator, start):
    gpu = start()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(gpu.code, "cuMemAlloc_v2", RESULT, 4).result() == 201
    assert gpu.code("cuMemAlloc_v2", RESULT, 4) == 0
    gpu.call("cuCtxPopCurrent_v2", None)
    assert gpu.code("cuStreamQuery", gpu.stream) == 201
    assert "no context is current" in simulator.last_violation()


def test_stale_and_foreign_handles(simulator, start):
    first = start("--gpus 2")
    second = Gpu(simulator.path, 1)
    assert second.code("cuStreamQuery", first.stream) == 400
    second.call("cuStreamDestroy_v2", second.stream)
    assert second.code("cuStreamQuery", second.stream) == 400
    second.call("cuDevicePrimaryCtxRelease_v2", 1)
    assert second.code("cuMemAlloc_v2", RESULT, 4) == 709
    assert simulator.counters()["violations"] == 3


def test_memory_is_poisoned_counted_and_limited(simulator, start):
    gpu = start("--vram-mb 1")
    address = gpu.allocate(2**20 - 100)
    assert address % 256 == 0
    assert np.isnan(gpu.download(address, 1000)).all()
    assert np.isnan(gpu.pinned(10)).all()
    assert gpu.get("cuMemGetInfo_v2", RESULT) == 100
    assert gpu.code("cuMemAlloc_v2", RESULT, 101) == 2
    counters = simulator.counters()
    assert (counters["live_device_bytes"], counters["live_host_bytes"]) == (2**20 - 100, 40)
    gpu.call("cuMemFree_v2", address)
    assert gpu.code("cuMemFree_v2", address) == 1
    assert gpu.allocate(2**20) != address


def test_the_last_release_reclaims_what_was_left(simulator, gpu):
    gpu.allocate(4)
    gpu.get("cuDevicePrimaryCtxRetain", 0)
    gpu.call("cuDevicePrimaryCtxRelease_v2", 0)
    assert simulator.counters()["live_objects"] == 3  # The context, its stream and its module.
    gpu.call("cuDevicePrimaryCtxRelease_v2", 0)
    counters = simulator.counters()
    assert [counters[name] for name in ("live_objects", "live_device_bytes")] == [0, 0]
    assert counters["reclaimed"] == 3


def test_work_is_deferred_until_the_second_query(simulator, gpu):
    up, down, address = gpu.pinned(64), gpu.pinned(64), gpu.allocate(256)
    up[:] = 2
    gpu.call("cuMemcpyHtoDAsync_v2", address, up.ctypes.data, 256, gpu.stream)
    gpu.submit("add_number", probe(address, address, 10))
    gpu.call("cuMemcpyDtoHAsync_v2", down.ctypes.data, address, 256, gpu.stream)
    assert gpu.code("cuStreamQuery", gpu.stream) == NOT_READY
    assert np.isnan(down).all()
    assert simulator.counters()["launches"] == 0
    assert gpu.code("cuStreamQuery", gpu.stream) == 0
    assert (down == 12).all()
    assert gpu.code("cuStreamQuery", gpu.stream) == 0
    assert [simulator.counters()[name] for name in ("launches", "syncs", "copies")] == [1, 1, 2]


def test_streams_do_not_wait_for_each_other(simulator, start):
    gpu = start()
    address, other = gpu.upload(VALUES), gpu.upload(VALUES)
    gpu.call("cuMemsetD8Async", address, 0, 256, gpu.stream)
    assert (gpu.download(other, 64) == VALUES).all()
    assert simulator.counters()["memsets"] == 0
    gpu.call("cuCtxSynchronize")
    assert (gpu.download(address, 64) == 0).all()


def test_bad_copies(simulator, start):
    gpu = start()
    address, pinned = gpu.allocate(256), gpu.pinned(128).ctypes.data
    for name, to, source, size, phrase in [
        ("cuMemcpyHtoDAsync_v2", address, VALUES.ctypes.data, 256, "pinned host memory"),
        ("cuMemcpyDtoHAsync_v2", VALUES.ctypes.data, address, 256, "pinned host memory"),
        ("cuMemcpyHtoDAsync_v2", address, pinned, 257, "device memory"),
        ("cuMemcpyDtoDAsync_v2", address, address + 4, 8, "overlap"),
    ]:
        assert gpu.code(name, to, source, size, gpu.stream) == 1
        assert phrase in simulator.last_violation()


def test_pinned_memory_freed_under_another_devices_copy(simulator, start):
    first = start("--gpus 2")
    pinned = first.pinned(1).ctypes.data
    second = Gpu(simulator.path, 1)
    second.call("cuMemcpyHtoDAsync_v2", second.allocate(4), pinned, 4, second.stream)
    second.call("cuMemFreeHost", pinned)
    assert second.wait() == 1
    assert "pinned host memory" in simulator.last_violation()


@pytest.mark.parametrize(("flags", "code"), [("", 0), ("--no-peer", 217)])
def test_peer_copies(simulator, start, flags, code):
    first = start(f"--gpus 2 {flags}")
    source = first.upload(VALUES)
    second = Gpu(simulator.path, 1)
    target = second.allocate(256)
    works = code == 0
    assert second.get("cuDeviceCanAccessPeer", 1, 0) == works
    assert second.code("cuCtxEnablePeerAccess", first.context, 0) == code
    assert second.code("cuMemcpyPeer", target, second.context, source, first.context, 256) == code
    assert second.code("cuMemcpyDtoD_v2", target, source, 256) == code
    assert (second.download(target, 64) == VALUES).all() == works
    assert simulator.counters()["peer_copies"] == 2 * works


def test_a_graph_replays_its_nodes(simulator, gpu):
    address = gpu.upload(VALUES)
    graph = gpu.graph([("add_number", probe(address, address, n)) for n in (1, 10)])
    for _ in range(3):
        gpu.call("cuGraphLaunch", graph, gpu.stream)
    assert gpu.wait() == 0
    assert (gpu.download(address, 64) == VALUES + 33).all()
    assert simulator.kernel_launches() == {"add_number": 6}
    counters = simulator.counters()
    assert [counters[name] for name in ("launches", "graph_launches", "graphs_built")] == [6, 3, 1]


def test_nodes_that_could_run_side_by_side(gpu):
    graph = gpu.get("cuGraphCreate", 0)
    assert [gpu.add_node(graph, None, "bounded", probe())[0] for _ in range(2)] == [0, 1]


def test_a_graph_that_outlives_its_module(gpu):
    graph = gpu.graph([("bounded", probe())])
    gpu.call("cuModuleUnload", gpu.module)
    gpu.call("cuGraphLaunch", graph, gpu.stream)
    assert gpu.wait() == 400
