"""The counts of sectors and bank conflicts are those that CUDA's programming guide describes."""

import numpy as np
import pytest
from raw_driver import probe

WARP = (32, 1, 1)


@pytest.fixture
def traffic(gpu, simulator):
    def of(kernel, spacing, offset=0, grid=(1, 1, 1), block=WARP):
        source = gpu.upload(np.zeros(4096, np.float32)) + offset
        assert gpu.run(kernel, probe(gpu.allocate(4096), source, spacing), grid, block) == 0
        return simulator.kernel_traffic()[kernel]

    return of


@pytest.mark.parametrize(
    ("kernel", "spacing", "offset", "sectors", "used"),
    [
        ("load_words", 1, 0, 4, 128),
        ("load_words", 1, 4, 5, 128),
        ("load_words", -1, 124, 4, 128),
        ("load_words", 2, 0, 8, 128),
        ("load_words", 9, 0, 32, 128),
        ("load_vectors", 1, 0, 16, 512),
        ("load_vectors", 2, 0, 32, 512),
        ("load_cached_words", 1, 0, 4, 128),
        ("load_cached_words", 4, 0, 16, 128),
        ("copy_vectors_async", 1, 0, 16, 512),
        ("copy_vectors_async", 3, 0, 32, 512),
        ("load_triangle", 0, 0, 8 * (4 + 3 + 2 + 1), 4 * sum(range(33))),
    ],
)
def test_sectors(traffic, kernel, spacing, offset, sectors, used):
    counts = traffic(kernel, spacing, offset)
    assert (counts["loaded_sectors"], counts["used_bytes"]) == (sectors, used)
    assert counts["broadcast_loads"] == 0


def test_each_warp_makes_its_own_broadcast(traffic):
    counts = traffic("load_words", 0, block=(96, 1, 1))
    assert (counts["broadcast_loads"], counts["loaded_sectors"]) == (3, 0)


@pytest.mark.parametrize(
    ("kernel", "spacing", "requests", "conflicts"),
    [
        ("read_shared_bytes", 1, 9, 0),
        ("read_shared_bytes", 8, 9, 1),
        ("read_shared_words", 0, 9, 0),
        ("read_shared_words", 1, 9, 0),
        ("read_shared_words", 2, 9, 1),
        ("read_shared_words", 3, 9, 0),
        ("read_shared_words", 32, 9, 31),
        ("read_shared_words", 33, 9, 0),
        ("read_shared_pairs", 1, 9, 0),
        ("read_shared_pairs", 2, 9, 2 * 1),
        ("read_shared_pairs", 16, 9, 2 * 15),
        ("read_shared_vectors", 0, 9, 0),
        ("read_shared_vectors", 1, 9, 0),
        ("read_shared_vectors", 2, 9, 4 * 1),
        ("read_shared_vectors", 8, 9, 4 * 7),
        ("write_shared_words", 1, 2, 0),
        ("write_shared_words", 4, 2, 3),
        ("load_matrices", 16, 9, 0),
        ("load_matrices", 128, 9, 4 * 7),
        ("load_matrices_transposed", 64, 9, 4 * 3),
        ("load_matrices_transposed", 80, 9, 0),
        ("copy_vectors_async", 1, 1, 0),
        ("copy_vectors_async", 4, 1, 4 * 3),
    ],
)
def test_bank_conflicts(traffic, kernel, spacing, requests, conflicts):
    counts = traffic(kernel, spacing)
    assert (counts["shared_requests"], counts["bank_conflicts"]) == (requests, conflicts)


def test_the_counters_add_up_the_kernels(traffic, simulator):
    traffic("load_words", 2)
    assert traffic("load_words", 1)["loaded_sectors"] == 8 + 4
    traffic("copy_vectors_async", 2)
    counters = simulator.counters()
    assert (counters["loaded_sectors"], counters["bank_conflicts"]) == (8 + 4 + 32, 4)


def test_only_copies_to_the_host_are_downloads(gpu, simulator):
    first, second = (gpu.upload(np.zeros(100, np.float32)) for _ in range(2))
    gpu.call("cuMemcpyDtoDAsync_v2", second, first, 400, gpu.stream)
    gpu.call("cuMemcpyDtoHAsync_v2", gpu.pinned(5).ctypes.data, second, 20, gpu.stream)
    assert gpu.wait() == 0
    gpu.download(first, 30)
    assert simulator.counters()["downloaded_bytes"] == 20 + 120
