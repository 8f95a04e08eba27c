"""Several streams, and the events that order them."""

import pytest
from raw_driver import NOT_READY, DriverError, probe

UNTIMED = 2


class TwoStreams:
    """Copies go on a second stream, into a buffer that kernels on the first read."""

    def __init__(self, gpu):
        self.gpu, self.copies = gpu, gpu.get("cuStreamCreate", 1)
        self.pinned, self.buffer, self.out = gpu.pinned(64), gpu.allocate(256), gpu.allocate(256)
        self.pinned[:] = 1

    def copy(self, to=None):
        source = self.pinned.ctypes.data
        self.gpu.call("cuMemcpyHtoDAsync_v2", to or self.buffer, source, 256, self.copies)

    def launch(self):
        self.gpu.submit("add_number", probe(self.out, self.buffer, 10))

    def record(self, stream):
        event = self.gpu.get("cuEventCreate", UNTIMED)
        self.gpu.call("cuEventRecord", event, stream)
        return event

    def order(self, first, second):
        self.gpu.call("cuStreamWaitEvent", second, self.record(first), 0)

    def poll(self, event):
        return [self.gpu.code("cuEventQuery", event) for _ in range(2)]


@pytest.fixture
def two(either_gpu):
    return TwoStreams(either_gpu)


def test_a_wait_runs_the_other_stream_only_as_far_as_its_event(simulator, two):
    two.copy()
    two.order(two.copies, two.gpu.stream)
    two.copy(two.gpu.allocate(256))
    two.launch()
    assert two.gpu.wait() == 0
    assert simulator.counters()["copies"] == 1
    assert (two.gpu.download(two.out, 64) == 11).all()


@pytest.mark.parametrize("steps", [("copy", "launch"), ("launch", "copy")])
def test_a_missing_wait_fails(two, fails, steps):
    getattr(two, steps[0])()
    with pytest.raises(DriverError) as caught:
        getattr(two, steps[1])()
    fails(caught.value.code, 1, "neither waits for the other")


def test_a_wait_for_an_event_that_was_recorded_too_soon_fails(two, fails):
    two.order(two.copies, two.gpu.stream)
    two.copy()
    with pytest.raises(DriverError) as caught:
        two.launch()
    fails(caught.value.code, 1, "neither waits for the other")


def test_pinned_memory_is_not_the_hosts_until_its_copy_has_run(two, fails):
    two.copy()
    assert two.poll(two.record(two.copies)) == [NOT_READY, 0]
    two.pinned[:] = 2
    two.copy()
    two.pinned[63] = 3
    fails(two.poll(two.record(two.copies))[1], 1, "pinned memory was changed")


def test_only_a_copy_that_no_wait_parts_from_a_kernel_counts_as_overlapped(simulator, two):
    two.launch()
    two.copy(two.gpu.allocate(256))
    two.order(two.gpu.stream, two.copies)
    two.copy()
    assert two.poll(two.record(two.copies)) == [NOT_READY, 0]
    counters = simulator.counters()
    assert (counters["uploaded_bytes"], counters["overlapped_bytes"]) == (512, 256)


def test_a_fault_reaches_the_stream_that_waits(simulator, two):
    simulator.set_faults("--fail copy:1:999")
    two.copy()
    two.order(two.copies, two.gpu.stream)
    two.launch()
    assert two.gpu.wait() == 999
    assert simulator.counters()["launches"] == 0
