"""`surefoot doctor` and its forecasts, on simulated GPUs."""

import os
import re
from contextlib import closing

import pytest

from support.commands import run_command
from support.doctor import doctor, doctor_output, only_finding
from support.fake_drivers import CRASH, HANG
from support.shared_data import REPOSITORY
from support.sim_gpu import driver_path
from support.small_libraries import compile_library
from support.tiny_gguf import Shape, TinyModel, every_format
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import DeviceError
from surefoot.native import system
from surefoot.native.context import Context, ContextSettings
from surefoot.native.forecast import forecast
from surefoot.native.model_file import ModelFile


@pytest.fixture
def simulate(machine, monkeypatch):
    """Sets the machine of the doctor's child processes."""

    def set_flags(flags):
        driver_path("--fast")
        monkeypatch.setenv("SUREFOOT_SIM_GPU", f"--fast {flags}")

    return set_flags


@pytest.fixture
def first_card_fails(machine, monkeypatch, tmp_path):
    """Puts a library before the simulator that runs some C code when cuda:0 is opened."""

    def install(code):
        source = f"""
            #include <dlfcn.h>
            int cuDevicePrimaryCtxRetain(void** context, int device) {{
                if (device == 0) {{ {code} }}
                void* next = dlsym(dlopen("{machine.path}", RTLD_NOW), __func__);
                return ((int (*)(void**, int))next)(context, device);
            }}"""
        options = [f"-Wl,--no-as-needed,-rpath,{machine.path.parent}", machine.path, "-ldl"]
        path = compile_library(tmp_path / "faulty.so", source, *options)
        monkeypatch.setenv("SUREFOOT_CUDA_DRIVER", str(path))

    return install


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_a_good_card_and_an_old_one(simulate, machine, small_model):
    simulate("--gpus 2 --cc 5.2,8.6 --vram-mb 2048,4096 --driver 13.1")
    report = doctor(small_model)
    assert report["driver"] == {"path": str(machine.path), "cuda_version": "13.1"}
    assert re.fullmatch(r"1\d\.\d", report["library"]["build"]["cuda_version"])
    assert "sm_" in report["library"]["build"]["cuda_architectures"]
    old, good = report["gpus"]
    assert (good["name"], good["architecture"]) == ("Simulated GPU (sm_86)", "sm_86")
    assert (good["self_check"], good["memory"], good["free_memory"]) == ("passed", 2**32, 2**32)
    assert (old["self_check"], old["memory"], old["free_memory"]) == ("failed", 2**31, None)
    assert min(good["memory_gb_per_second"], good["bus_gb_per_second"]) > 0
    assert (old["memory_gb_per_second"], old["bus_gb_per_second"]) == (None, None)
    assert_documented("is too old: Surefoot needs sm_61", only_finding(report, "error", "cuda:0"))
    assert [device["device"] for device in report["model"]["plan"]["devices"]] == ["cuda:1"]

    # This report has every part, so the manual must name exactly its keys.
    manual = (REPOSITORY / "docs/cli.md").read_text().partition("\n### JSON\n")[2]
    table = manual[manual.index("| Key") :].partition("\n\n")[0]
    del report["others"]
    assert set(re.findall(r"`(\w+)`", table)) == keys_in(report | {"environment": {}})


@pytest.mark.full
def test_the_text_and_a_chosen_card(simulate, small_model):
    simulate("--gpus 2 --cc 5.2,8.6 --vram-mb 4096")
    status, text = doctor_output(small_model, "--device", "cuda:1", "--gpu-layers", 2)
    assert status == 0
    assert re.search(r"\ncuda:0 .*sm_52, 4.00 GiB, self-check skipped\n", text)
    assert re.search(r"\ncuda:1 .*sm_86, 4.00 GiB free of 4.00 GiB, .*self-check passed\n", text)
    assert re.search(r"\nOn cpu +layers 0-3: .*\nOn cuda:1 +layers 4-5: .*4.00 GiB free\n", text)
    assert "There is no cuda:5" in only_finding(doctor("--device", "cuda:5"), "error", "driver")


def test_a_card_that_computes_wrongly(simulate, small_model):
    simulate("--corrupt noise")
    report = doctor(small_model)
    assert_documented("failed its self-check", only_finding(report, "error", "cuda:0"))
    assert [device["device"] for device in report["model"]["plan"]["devices"]] == ["cpu"]


def test_a_kernel_that_never_ends(simulate, monkeypatch):
    simulate("--fail hang")
    monkeypatch.setenv("SUREFOOT_GPU_TIMEOUT", "0.2")
    message = only_finding(doctor(), "error", "cuda:0")
    assert_documented("timed out: a kernel did not finish", message)


def test_the_next_card_is_checked_after_a_crash(simulate, first_card_fails):
    simulate("--gpus 2")
    first_card_fails(CRASH)
    report = doctor()
    assert "The check of cuda:0 crashed (SIGSEGV)" in only_finding(report, "error", "cuda:0")
    assert [gpu["self_check"] for gpu in report["gpus"]] == ["crashed", "passed"]


@pytest.mark.full
def test_a_card_that_never_answers(simulate, first_card_fails):
    simulate("")
    first_card_fails(HANG)
    report = doctor("--timeout", 3)
    assert "raise --timeout" in only_finding(report, "error", "cuda:0")
    assert [(gpu["architecture"], gpu["self_check"]) for gpu in report["gpus"]] == [
        ("sm_86", "hung")
    ]


@pytest.mark.full
def test_a_card_with_too_little_memory(simulate, small_model):
    simulate("--vram-mb 64")
    report = doctor(small_model, "--ctx-size", 2**20, "--gpu-layers", -1)
    message = only_finding(report, "warning", "model")
    assert_documented("layers fit the GPU's free memory", message)
    assert "Lower --ctx-size" in message


def test_the_engines_reasons_for_having_no_gpu(machine, small_model, monkeypatch):
    def reason():
        with pytest.raises(DeviceError) as caught:
            Llama(small_model, device="cuda")
        return str(caught.value)

    machine.reset("--gpus 0")
    assert_documented("CUDA error 100", reason())
    assert system.gpu_count() == 0
    monkeypatch.setenv("SUREFOOT_CUDA_DRIVER", os.devnull)
    assert_documented("no NVIDIA driver was found", reason())


@pytest.mark.parametrize(
    ("flags", "options", "devices"),
    [
        ("", {}, 1),
        ("", {"gpu_layers": 2}, 2),
        ("--gpus 2", {"tensor_split": (1, 2)}, 2),
        ("--vram-mb 64", {}, 1),
    ],
)
def test_the_forecast_is_what_loading_then_does(machine, write, flags, options, devices):
    path = write(TinyModel(every_format(), Shape(layers=3, context_length=2**17)))
    machine.reset(f"--fast {flags}")
    settings = ContextSettings(**options)
    with closing(ModelFile(path)) as file:
        found = forecast(file, settings)
        with closing(Context(file, settings)) as context:
            real = [
                (d.device, d.layers[0], len(d.layers), d.weight_bytes) for d in context.placement()
            ]
    planned = [(d.device, d.first_layer, d.layer_count, d.weight_bytes) for d in found.devices]
    assert (planned, found.context_length) == (real, context.context_length)
    assert len(real) == devices
    assert (found.context_length < 2**17) == ("--vram-mb" in flags)


def test_bench_names_the_card_and_its_share_of_the_bandwidth(machine, small_model):
    machine.reset("--fast --driver 13.1")
    text = run_command("bench", small_model, "-p", 4, "-n", 2, "-r", 1).output
    assert re.search(r"\nPlacement +cuda:0 \(Simulated GPU \(sm_86\), sm_86, products=w?mma", text)
    assert re.search(r"\nDriver +\S+libcuda.so.1, for CUDA 13.1\nBuild +Surefoot .*sm_\d", text)
    assert re.search(r"\nMemory read .* GB/s, \d+% of the [\d.]+ GB/s measured for memory", text)
