"""Where layers go, and that the placement says so."""

from contextlib import closing, nullcontext

import pytest
from gpu_reference import layers_by_device, on_gpu
from tiny_families import TINY_FAMILIES, TinyDeepSeek

from support.cuda_driver import Driver
from support.decoding import extend
from support.tiny_gguf import Shape, TinyModel
from surefoot import Llama
from surefoot.errors import DeviceError, DeviceWarning, InvalidArgumentError
from surefoot.native.context import ContextSettings
from surefoot.native.forecast import forecast
from surefoot.native.model_file import ModelFile

MIB = 2**20


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"cuda:0": range(6)}),
        ({"device": "cuda"}, {"cuda:0": range(6)}),
        ({"n_gpu_layers": -1}, {"cuda:0": range(6)}),
        ({"n_gpu_layers": 99}, {"cuda:0": range(6)}),
        ({"n_gpu_layers": 4}, {"cpu": range(2), "cuda:0": range(2, 6)}),
        ({"n_gpu_layers": 0}, {"cpu": range(6)}),
        ({"device": "cpu", "n_gpu_layers": 4}, {"cpu": range(6)}),
    ],
    ids=str,
)
def test_layers_on_one_gpu(gpu, small_model, options, expected):
    with Llama(small_model, **options) as llm:
        assert layers_by_device(llm) == expected
        assert [line.split()[0] for line in str(llm.placement).splitlines()] == list(expected)
        assert llm("Hello", max_tokens=2, temperature=0)["usage"]["completion_tokens"] == 2


def test_closing_returns_all_memory(gpu, write):
    path = write(TinyModel("F16", Shape(width=512, hidden=2048, layers=4)))
    with Driver().free_memory_gauge() as free_memory:

        def use():
            with Llama(path, device="cuda") as llm:
                llm("Hello", max_tokens=2)
                [device] = llm.placement
                return (
                    free_memory(),
                    device.weight_bytes + device.cache_bytes + device.scratch_bytes,
                )

        use()  # A real driver keeps some memory of its own from the first launch on.
        before = free_memory()
        during, reported = use()
        assert reported <= before - during <= reported + 64 * MIB
        # A real driver's own memory, and a display's, come and go. The model's is over 20 MiB.
        assert abs(free_memory() - before) <= 4 * MIB < reported // 4


def test_a_gpu_that_is_not_there(gpu, small_model):
    with pytest.raises(DeviceError, match=r"there is no cuda:99: the driver finds \d"):
        Llama(small_model, device="cuda:99")
    with pytest.warns(DeviceWarning, match="runs on cuda:0, but there is no cuda:99"):
        Llama(small_model, main_gpu=99).close()


def test_without_mmap_the_file_may_change(gpu, write):
    path = write(TinyModel("Q8_0"))
    with Llama(path, device="cuda", use_mmap=False) as llm:
        before = llm("Hello", max_tokens=2, temperature=0)["choices"]
        path.write_bytes(b"")
        llm.reset()
        assert llm("Hello", max_tokens=2, temperature=0)["choices"] == before


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"main_gpu": 2}, {"cuda:2": range(6)}),
        ({"device": "cuda:1", "tensor_split": [1, 1]}, {"cuda:1": range(6)}),
        ({"tensor_split": [2, 1]}, {"cuda:0": range(4), "cuda:1": range(4, 6)}),
        ({"tensor_split": [0, 0.5, 0.5]}, {"cuda:1": range(3), "cuda:2": range(3, 6)}),
        ({"tensor_split": [1, 1], "split_mode": 0, "main_gpu": 1}, {"cuda:1": range(6)}),
        (
            {"tensor_split": [1, 1], "n_gpu_layers": 4},
            {"cpu": range(2), "cuda:0": range(2, 4), "cuda:1": range(4, 6)},
        ),
    ],
    ids=str,
)
def test_layers_on_several_gpus(machine, small_model, options, expected):
    machine.reset("--gpus 3")
    with Llama(small_model, **options) as llm:
        assert layers_by_device(llm) == expected


@pytest.fixture
def large_model(write):
    """On a GPU, each of its 8 layers takes 8.5 MiB with a context of 512, and a pass 22 MiB."""
    model = TinyModel("F32", Shape(hidden=2560, layers=1, context_length=512))
    for name, tensor in list(model.tensors.items()):
        model.tensors |= {name.replace("blk.0", f"blk.{layer}"): tensor for layer in range(8)}
    model.metadata["llama.block_count"] = 8
    return write(model)


@pytest.mark.parametrize(
    ("memory", "devices"),
    [
        ("128,128,128", ["cuda:0"]),
        ("64,128,64", ["cuda:1"]),
        ("72,72,40", ["cuda:0", "cuda:1"]),
        ("40,40,40", ["cpu", "cuda:0", "cuda:1", "cuda:2"]),
        ("64", ["cpu", "cuda:0"]),
    ],
)
def test_one_gpu_if_it_fits_then_several_then_the_cpu(machine, large_model, memory, devices):
    machine.reset(f"--gpus {memory.count(',') + 1} --vram-mb {memory}")
    with Llama(large_model) as llm:
        placed = layers_by_device(llm)
        assert list(placed) == devices
        assert [layer for layers in placed.values() for layer in layers] == list(range(8))
        llm.eval([1, 2])
        allocated = sum(
            d.weight_bytes + d.cache_bytes + d.scratch_bytes
            for d in llm.placement
            if d.device != "cpu"
        )
        assert allocated == machine.counters()["live_device_bytes"]


def test_the_context_is_what_the_gpu_has_room_for(machine, write):
    path = write(TinyModel("Q8_0", Shape(kv_heads=8, context_length=10**6)))
    machine.reset("--vram-mb 64")
    with Llama(path) as llm:
        assert layers_by_device(llm) == {"cuda:0": range(2)}
        assert 32 * MIB < llm.n_ctx() * 2 * 2 * 256 * 2 < 56 * MIB
    with Llama(path, n_ctx=40_000) as llm:
        assert layers_by_device(llm) == {"cpu": range(1), "cuda:0": range(1, 2)}


@pytest.mark.parametrize(("taken", "layers"), [(3, 2), (44, 1)])
def test_a_retry_finds_less_free_memory(machine, write, taken, layers):
    machine.reset("--fast --vram-mb 64")
    driver = Driver()
    with Llama(write(TinyModel("Q8_0", Shape(kv_heads=8, context_length=10**6)))) as llm:
        length = llm.n_ctx()
        machine.set_faults("--fail launch:1:999")
        with pytest.warns(DeviceWarning, match="error 999"):
            llm.eval([1])
        warns = pytest.warns(DeviceWarning, match="only 1 layers fit .* now, not 2")
        with driver.holding(taken * MIB), warns if layers == 1 else nullcontext():
            llm.eval([2])
        assert len(layers_by_device(llm)["cuda:0"]) == layers
        assert llm.core_model.runner.scheduler.context._info().context_length == length


def test_layers_that_do_not_fit_are_not_skipped_in_silence(machine, large_model):
    machine.reset("--vram-mb 64")
    with pytest.warns(DeviceWarning, match=r"runs on cpu, cuda:0, but only \d of 8 layers fit"):
        Llama(large_model, n_gpu_layers=-1).close()
    machine.reset("--vram-mb 24")
    with pytest.warns(DeviceWarning, match="runs on the CPU, because only 0 of 8 layers fit"):
        Llama(large_model).close()
    with pytest.raises(DeviceError, match="only 0 of 8 layers fit"):
        Llama(large_model, device="cuda")
    machine.reset("--gpus 2 --vram-mb 40,128")
    with pytest.warns(DeviceWarning, match="runs on cuda:1, but the shares in tensor_split do not"):
        Llama(large_model, tensor_split=[1, 1]).close()


def test_heads_too_large_for_the_kernels_are_named(machine, write):
    path = write(TinyModel("F32", Shape(width=32, hidden=32, heads=1, kv_heads=1, head_size=520)))
    with pytest.warns(DeviceWarning, match="CPU, because the model's attention heads have 520"):
        Llama(path).close()


@pytest.mark.parametrize(
    "options",
    [
        {"tensor_split": [1, -1]},
        {"tensor_split": 3},
        {"tensor_split": ["half"]},
        {"main_gpu": -1},
        {"split_mode": 9},
        {"n_gpu_layers": "all"},
        {"on_device_error": "ignore"},
        {"n_gpu_layers": 0, "device": "cuda"},
    ],
    ids=str,
)
def test_bad_device_arguments(small_model, options):
    with pytest.raises(InvalidArgumentError, match=next(iter(options))):
        Llama(small_model, **options)


@pytest.mark.parametrize("model", TINY_FAMILIES)
def test_what_is_planned_is_what_is_allocated_and_reported(machine, write, model):
    def plan(room):
        machine.reset(f"--fast --vram-mb {room * 8 // 7 // MIB}")  # An eighth is left alone.
        with closing(ModelFile(path)) as file:
            return forecast(file, ContextSettings(**settings)).devices[-1]

    machine.reset("--fast")
    # Larger than the self-check's miniatures, which need the same room first.
    path = write(model(width=256, hidden=512 if model is TinyDeepSeek else 32))
    settings = {"context_length": 64, "cpu_expert_layers": 1}
    with closing(on_gpu(path, **settings)) as context:
        extend(context, context.create_sequence(), [5])
        card, used = context.placement()[-1], machine.counters()["live_device_bytes"]
    assert card.weight_bytes + card.scratch_bytes + card.cache_bytes == used

    # The plan allows for the driver's rounding of four allocations.
    assert plan(used + 4 * 2 * MIB).weight_bytes == card.weight_bytes
    short = plan(used)
    assert short.device == "cpu" or short.weight_bytes < card.weight_bytes
