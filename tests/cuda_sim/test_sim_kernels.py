"""Sound kernels compute what they would on a card, and each kind of faulty one is caught."""

import numpy as np
import pytest
from raw_driver import DriverError, Gpu, probe

WARP = (32, 1, 1)
VALUES = np.arange(1024, dtype=np.float32)


def buffers(gpu, number=0):
    return probe(gpu.upload(VALUES), gpu.upload(VALUES), number)


def test_every_thread_of_every_block_runs(either_gpu):
    out = either_gpu.allocate(VALUES.nbytes)
    parameter = probe(out, either_gpu.upload(VALUES), 3)
    assert either_gpu.run("add_number", parameter, grid=(20, 1, 1), block=(50, 1, 1)) == 0
    result = either_gpu.download(out, 1024)
    assert (result[:1000] == VALUES[:1000] + 3).all()
    assert np.isnan(result[1000:]).all()


@pytest.mark.parametrize(
    ("kernel", "distance"), [("swap_with_barriers", 33), ("swap_with_warp_syncs", 1)]
)
def test_waits_order_shared_memory(either_gpu, kernel, distance):
    out = either_gpu.allocate(256)
    assert either_gpu.run(kernel, probe(out, either_gpu.upload(VALUES), distance)) == 0
    assert (either_gpu.download(out, 64) == 2 * (np.arange(64) ^ distance)).all()


def test_cached_loads_are_counted(gpu, simulator):
    assert gpu.run("load_cached", buffers(gpu), grid=(3, 1, 1), block=WARP) == 0
    assert simulator.counters()["loaded_bytes"] == 3 * 32 * 16


def test_shuffles_and_votes(either_gpu):
    out = either_gpu.allocate(64 * 6 * 4)
    assert either_gpu.run("exchange", probe(out)) == 0
    expected = [
        [t ^ 5, t // 8 * 8 + 3, t + 2 * (t % 32 < 30), t - 2 * (t % 16 >= 2), 31, t ^ 1]
        for t in range(64)
    ]
    assert either_gpu.download(out, 64 * 6).reshape(64, 6).tolist() == expected


def test_arithmetic_at_its_edges(either_gpu):
    out = either_gpu.allocate(44)
    source = either_gpu.upload(np.array([2.5, np.nan, 1e38, -1e10], np.float32))
    assert either_gpu.run("arithmetic", probe(out, source, 0x7F03FE80), block=(1, 1, 1)) == 0
    assert either_gpu.download(out, 11, np.int32).tolist() == [
        7 + 127 * 1 + 3 * 2 + -2 * -1 + -128 * -128,
        0x4411807F,
        *[2, 0, 2**31 - 1, -(2**31)],
        *[0x4000, 0x7E00, 0x7C00, 0x7C00],
        0,
    ]


def test_wmma_multiplies(either_gpu):
    left, right, sums = np.random.default_rng(0).integers(-50, 50, (3, 16, 16))
    out = either_gpu.upload(sums.astype(np.float32))
    source = either_gpu.upload(np.stack([left, right.T]).astype(np.float16))
    assert either_gpu.run("multiply", probe(out, source, 16), block=WARP) == 0
    assert (either_gpu.download(out, 256).reshape(16, 16) == left @ right + sums).all()


def test_fragments_are_scrambled(gpu):
    out = gpu.allocate(1024)
    assert gpu.run("show_fragment", probe(out, gpu.upload(VALUES)), block=WARP) == 0
    held = gpu.download(out, 256).astype(int).reshape(32, 8)
    assert sorted(held.flat) == list(range(256))
    assert all(len(set(lane // 16)) > 1 for lane in held)


def test_order_varies_and_follows_the_seed(start, probes_fatbin):
    def tickets(flags):
        gpu = start(flags).load(probes_fatbin)
        out = gpu.allocate(16 * 64 * 4)
        counter = gpu.upload(np.zeros(1, np.float32))
        assert gpu.run("take_ticket", probe(out, counter), grid=(16, 1, 1)) == 0
        return gpu.download(out, 16 * 64).reshape(16, 2, 32)

    order = tickets("--seed 1")
    assert sorted(order.flat) == list(range(1024))
    assert (np.diff(order.min(axis=(1, 2))) < 0).any()
    assert set(order.min(axis=2).argmin(axis=1)) == {0, 1}
    assert len(set(order.argmin(axis=2).flat)) > 8
    assert (order == tickets("--seed 1")).all()
    assert (order != tickets("--seed 2")).any()


def test_one_element_past_an_allocation(gpu, fails, capfd):
    result = gpu.run("add_number", probe(gpu.allocate(63 * 4), gpu.upload(VALUES)))
    fails(result, 700, "out of bounds: write of 4 bytes at offset 252 of an allocation of 252")
    assert "kernel add_number, block (0,0,0), thread (63,0,0)" in capfd.readouterr().err


def test_one_element_before_an_allocation(gpu, fails):
    result = gpu.run("add_number", probe(gpu.allocate(256), gpu.upload(VALUES[:64]) - 4))
    fails(result, 700, "read of 4 bytes at offset -4")


def test_guard_pages_stop_fast_kernels(start, probes_fatbin, fails):
    gpu = start("--fast").load(probes_fatbin)
    result = gpu.run("add_number", probe(gpu.allocate(256), gpu.upload(VALUES)), block=(65, 1, 1))
    fails(result, 700, "thread (64,0,0): out of bounds")


@pytest.mark.parametrize("pointer", ["null", "freed", "other device"])
@pytest.mark.parametrize("variant", ["", "--fast"])
def test_pointers_to_nothing_usable(simulator, start, probes_fatbin, fails, pointer, variant):
    elsewhere = start(f"--gpus 2 {variant}").allocate(256)
    gpu = Gpu(simulator.path, 1).load(probes_fatbin)
    freed = gpu.allocate(256)
    gpu.call("cuMemFree_v2", freed)
    source = {"null": 0, "freed": freed, "other device": elsewhere}[pointer]
    phrase = "memory of device 0" if pointer == "other device" else "in no allocation"
    fails(gpu.run("add_number", probe(gpu.allocate(256), source)), 700, phrase)


def test_kernels_reach_pinned_host_memory_only(gpu, fails):
    pinned = gpu.pinned(64)
    assert gpu.run("add_number", probe(pinned.ctypes.data, gpu.upload(VALUES), 1)) == 0
    assert (pinned == VALUES[:64] + 1).all()
    fails(gpu.run("add_number", probe(gpu.allocate(256), VALUES.ctypes.data)), 700, "no allocation")


def test_misaligned_vector(gpu, fails):
    out, source = gpu.allocate(1024), gpu.upload(VALUES)
    assert gpu.run("copy_vector", probe(out, source + 16)) == 0
    fails(gpu.run("copy_vector", probe(out, source + 8)), 716, "multiple of 16, at probes.cu")


def test_misaligned_ldg(either_gpu, fails):
    out, source = either_gpu.allocate(256), either_gpu.upload(VALUES)
    assert either_gpu.run("load_cached", probe(out, source + 16)) == 0
    fails(either_gpu.run("load_cached", probe(out, source + 8)), 716, "multiple of 16")


def test_ldg_of_what_the_launch_writes(gpu, fails):
    both = gpu.upload(VALUES)
    result = gpu.run("load_cached", probe(both, both), grid=(4, 1, 1), block=(1, 1, 1))
    fails(result, 719, "__ldg at offset 0, which this launch writes")


@pytest.mark.parametrize(
    ("kernel", "number", "code", "phrase"),
    [
        ("read_shared", 128, 700, "offset 512 of a shared variable of 512 bytes"),
        ("read_shared", -1, 700, "read of 4 bytes"),
        ("read_shared", 64, 719, "uninitialized shared memory"),
        ("index_local", 5, 700, "an index beyond its array"),
        ("swap_without_first_wait", 33, 719, "shared memory"),
        ("swap_without_second_wait", 33, 719, "race in shared memory"),
        ("swap_without_second_wait", 1, 719, "race in shared memory"),
        ("swap_with_warp_syncs", 33, 719, "shared memory"),
        ("read_fragment_too_soon", 0, 719, "race in shared memory"),
    ],
)
def test_shared_and_local_memory_mistakes(gpu, fails, kernel, number, code, phrase):
    fails(gpu.run(kernel, buffers(gpu, number)), code, f"kernel {kernel}", phrase)


def test_shared_memory_is_poisoned_for_each_block(start, probes_fatbin):
    gpu = start("--fast").load(probes_fatbin)
    out = gpu.upload(VALUES)
    assert gpu.run("reuse_shared", probe(out), grid=(16, 1, 1)) == 0
    assert np.isnan(gpu.download(out, 1024)).all()


def test_race_between_blocks(gpu, fails):
    parameter = buffers(gpu)
    assert gpu.run("write_from_every_block", parameter) == 0
    result = gpu.run("write_from_every_block", parameter, grid=(2, 1, 1))
    fails(result, 719, "race in global memory", "a write by another block")


def test_fences_hand_results_to_the_last_block(either_gpu):
    out, counter = either_gpu.upload(VALUES), either_gpu.upload(np.zeros(1, np.uint32))
    for blocks in (5, 9):
        assert either_gpu.run("sum_in_last_block", probe(out, counter), grid=(blocks, 1, 1)) == 0
        assert (either_gpu.download(out, 64) == sum(range(blocks))).all()


@pytest.mark.parametrize(
    "mistake",
    [1, 2, 3, 4],
    ids=["no barrier", "no first fence", "no second fence", "second fence after the barrier"],
)
def test_a_handover_needs_each_of_its_waits(gpu, fails, mistake):
    parameter = probe(gpu.upload(VALUES), gpu.upload(np.zeros(1, np.uint32)), mistake)
    result = gpu.run("sum_in_last_block", parameter, grid=(5, 1, 1))
    fails(result, 719, "race in global memory", "a write by another block")


def test_race_within_a_block_in_global_memory(gpu, fails):
    both = gpu.upload(VALUES)
    fails(gpu.run("add_number", probe(both + 4, both)), 719, "race in global memory")


def test_bytes_of_one_word_do_not_race(gpu):
    out = gpu.allocate(64)
    assert gpu.run("write_bytes", probe(out)) == 0
    assert gpu.download(out, 64, np.int8).tolist() == list(range(64))


@pytest.mark.parametrize(
    ("kernel", "phrase"),
    [
        ("leave_before_barrier", "thread (7,0,0): divergent barrier: it ended"),
        ("split_barrier", "divergent barrier: it waits at line"),
        ("shuffle_in_branch", "divergent shuffle"),
        ("shuffle_from_ended_lane", "which takes no part"),
    ],
)
def test_divergence(either_gpu, fails, kernel, phrase):
    fails(either_gpu.run(kernel, buffers(either_gpu, 7)), 719, phrase)


@pytest.mark.parametrize(
    ("kernel", "offset", "number", "threads", "code", "phrase"),
    [
        ("multiply", 16, 16, 32, 716, "not aligned to 32 bytes"),
        ("multiply", 0, 20, 32, 716, "stride of 40 bytes"),
        ("multiply", 4096 - 256, 16, 32, 700, "out of bounds"),
        ("multiply", 0, 16, 31, 719, "needs the whole warp"),
        ("show_fragment", 0, 8, 32, 719, "different arguments"),
    ],
)
def test_wmma_rules(either_gpu, fails, kernel, offset, number, threads, code, phrase):
    parameter = probe(either_gpu.upload(VALUES), either_gpu.upload(VALUES) + offset, number)
    fails(either_gpu.run(kernel, parameter, block=(threads, 1, 1)), code, phrase)


@pytest.mark.parametrize(
    ("kernel", "grid", "block", "code", "phrase"),
    [
        ("write_bytes", (0, 1, 1), WARP, 1, "the grid is empty"),
        ("write_bytes", (1, 65536, 1), WARP, 1, "the grid"),
        ("write_bytes", (1, 1, 1), (64, 17, 1), 1, "the block"),
        ("write_bytes", (1, 1, 1), (1, 1, 65), 1, "the block"),
        ("bounded", (1, 1, 1), (129, 1, 1), 1, "allow 128 threads"),
        ("many_registers", (1, 1, 1), (1024, 1, 1), 701, "registers"),
    ],
)
def test_launches_beyond_limits(gpu, fails, kernel, grid, block, code, phrase):
    with pytest.raises(DriverError) as refusal:
        gpu.submit(kernel, probe(), grid, block)
    fails(refusal.value.code, code, phrase)
    assert gpu.run("bounded", probe(), block=(128, 1, 1)) == 0
