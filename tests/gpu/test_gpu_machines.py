"""Machines that differ from a desktop card under Linux with nothing else running."""

from contextlib import closing

import pytest
from gpu_reference import all_free_memory_taken, layers_by_device

from support.cuda_driver import Driver
from support.replies import VISIBLE, text_of
from support.tiny_gguf import Shape, TinyModel
from surefoot import Llama
from surefoot.native import ptx_notice, system
from surefoot.native.context import ContextSettings
from surefoot.native.forecast import forecast
from surefoot.native.model_file import ModelFile

MIB = 2**20
REQUEST = {"max_tokens": 4, "temperature": 0, "logit_bias": VISIBLE}


@pytest.fixture
def long_model(write):
    """Its default context is as long as memory allows."""
    return write(TinyModel("Q8_0", Shape(kv_heads=8, context_length=10**9)))


@pytest.fixture
def wide_model(write):
    """A page of its cache is 2 MiB, so each is an allocation."""
    shape = Shape(width=8, hidden=8, heads=16, kv_heads=16, head_size=256, context_length=512)
    return write(TinyModel("F32", shape))


def plan_of(path, **settings):
    with closing(ModelFile(path)) as file:
        return forecast(file, ContextSettings(**settings))


@pytest.mark.parametrize(
    ("name", "has_tensor_cores"),
    [
        ("NVIDIA GeForce GTX 1650", False),
        ("NVIDIA GeForce GTX 1660 Ti with Max-Q Design", False),
        ("NVIDIA GeForce MX450", False),
        ("NVIDIA T400 4GB", False),
        ("NVIDIA T1200 Laptop GPU", False),
        ("Quadro T2000", False),
        ("NVIDIA CMP 30HX", False),
        ("NVIDIA GeForce RTX 2080 Ti", True),
        ("NVIDIA TITAN RTX", True),
        ("Quadro RTX 4000", True),
        ("Tesla T4", True),
        ("Tesla T40", True),
        ("GRID T4-16Q", True),
    ],
)
def test_turing_cards_are_told_apart_by_name(needs_card, small_model, name, has_tensor_cores):
    needs_card("7.5", f"--fast --name {name.replace(' ', '_')}")
    with Llama(small_model, device="cuda") as llm:
        kernels = llm.placement[0].kernels.removeprefix(f"{name}, sm_75, ")
        assert (kernels != "products=dp4a attention=rows") == has_tensor_cores
        assert kernels.startswith("products=")


def test_a_gtx_16_runs_prompts_without_tensor_instructions(machine, needs_card, write):
    needs_card("7.5", "--fast --name NVIDIA_GeForce_GTX_1650")
    with Llama(write(TinyModel("Q4_K")), device="cuda") as llm:
        llm.eval(range(30))
    ran = set(machine.kernel_launches())
    assert "matmul_dp4a" in ran
    assert not [
        name for name in ran if name.startswith(("matmul_tensor", "attend_tiles", "attend_mma"))
    ]


def test_an_integrated_gpu_may_use_what_the_page_cache_holds(machine, long_model):
    machine.reset("--fast --integrated --vram-mb 64")
    with Driver().free_memory_gauge() as free_memory:
        assert free_memory() < 2 * MIB
    with Llama(long_model) as llm:
        assert layers_by_device(llm) == {"cuda:0": range(2)}
        assert llm.n_ctx() > 16384


@pytest.mark.parametrize("gpu_layers", [1, 2])
def test_an_integrated_gpu_and_the_cpu_share_one_pool(machine, long_model, gpu_layers):
    available = system.system_info().available_memory
    machine.reset(f"--fast --integrated --vram-mb {min(10**6, 4 * available // MIB)}")
    plan = plan_of(long_model, gpu_layers=gpu_layers)
    assert len(plan.devices) == 3 - gpu_layers
    # An eighth is left alone, and other programs take and free memory meanwhile.
    assert 0.7 * available < sum(device.cache_bytes for device in plan.devices) < available


def test_under_windows_other_programs_memory_is_left_to_them(machine, long_model):
    machine.reset("--fast --gpus 2 --vram-mb 512,256 --wddm 192")
    [card] = plan_of(long_model, main_gpu=1).devices
    assert card.free_bytes == 64 * MIB
    assert 32 * MIB < card.cache_bytes < 56 * MIB
    assert machine.library.nvmlShutdown() != 0, "The engine left NVML running"


def test_without_nvml_the_drivers_figure_stands(machine, long_model):
    machine.reset("--fast --vram-mb 256 --wddm 192 --no-nvml")
    assert plan_of(long_model).devices[0].free_bytes == 256 * MIB


def test_a_context_that_was_asked_for_is_reserved(machine, wide_model):
    machine.reset("--fast --vram-mb 256")
    with Llama(wide_model, n_ctx=256) as llm, all_free_memory_taken():
        assert llm.placement[0].cache_bytes == 5 * 2 * MIB
        llm.eval([7] * 130)
        assert layers_by_device(llm) == {"cuda:0": range(2)}


def test_a_cache_that_cannot_grow_is_a_full_one(machine, wide_model):
    """Two requests need a page each, and get the only one in turn."""
    machine.reset("--fast --vram-mb 256")
    prompts = [[40, 41], [50, 51]]
    with Llama(wide_model) as llm:
        expected = [text_of(llm(prompt, **REQUEST)) for prompt in prompts]
        llm.reset()
        with all_free_memory_taken():
            streams = [llm(prompt, **REQUEST, stream=True) for prompt in prompts]
            starts = [text_of(next(stream)) for stream in streams]
            texts = [start + text_of(rest) for start, rest in zip(starts, streams, strict=True)]
        assert texts == expected
        assert layers_by_device(llm) == {"cuda:0": range(2)}
        assert llm.placement[0].cache_bytes == 2 * MIB


def test_another_threads_graph_capture_is_left_alone(machine, small_model):
    machine.reset("--fast --capturing")
    with Llama(small_model, device="cuda") as llm:
        llm("Hello", **REQUEST)
        assert layers_by_device(llm) == {"cuda:0": range(6)}
    assert machine.counters()["violations"] == 0

    # The thread has its own mode back, in which the same calls are forbidden.
    with pytest.raises(RuntimeError, match="error 900"), Driver().holding(MIB):
        pass
    machine.reset()


@pytest.mark.parametrize(
    ("capability", "seconds", "is_announced"),
    [("12.0", 0.5, True), ("12.0", 0, False), ("9.0", 0.5, False)],
    ids=["PTX", "PTX that the driver has kept", "machine code"],
)
def test_compiling_ptx_is_announced(
    needs_card, small_model, monkeypatch, caplog, capability, seconds, is_announced
):
    needs_card(capability, f"--fast --jit-seconds {seconds}")
    has_code = f"sm_{capability.replace('.', '')}" in system.build_info().cuda_architectures.split(
        ", "
    )
    if has_code != (capability == "9.0"):
        pytest.skip("It needs a build with machine code for sm_90, and none for sm_120")
    monkeypatch.setattr(ptx_notice, "_PATIENCE_SECONDS", 0.1)
    Llama(small_model, device="cuda").close()
    assert caplog.text.count("is compiling Surefoot's kernels from PTX") == is_announced
