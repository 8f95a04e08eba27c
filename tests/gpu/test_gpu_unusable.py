"""A GPU that cannot be used is found at load, and named."""

import os
import re
import subprocess

import pytest
from gpu_reference import layers_by_device

from support.sim_gpu import ROOT, run_python
from support.sizes import full
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import DeviceError, DeviceWarning


def assert_refused(model, pattern, **options):
    with pytest.warns(DeviceWarning, match=f"runs on the CPU, because .*{pattern}") as caught:
        llm = Llama(model, **options)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert list(layers_by_device(llm)) == ["cpu"]
    assert llm("Hi", max_tokens=1, temperature=0)["usage"]["total_tokens"] == 3
    with pytest.raises(DeviceError, match=f"A GPU is required, but .*{pattern}"):
        Llama(model, device="cuda")


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("--stub", r"error 34 .*toolkit's stub.*needs CUDA 1\d\.0"),
        (
            "--driver 11.8",
            r"too old: it supports CUDA 11\.8, and this build needs CUDA "
            r"(12\.0 \(driver 525\)|13\.0 \(driver 580\)).*Update",
        ),
        ("--gpus 0", r"error 100 .*finds no GPU.*supports CUDA \d+\.\d.*needs CUDA 1\d\.0"),
        ("--cc 5.2", r"sm_52.* too old"),
        ("--corrupt nan", "failed its self-check: it computed NaN"),
        ("--corrupt noise", r"failed its self-check: its results are \d+% away"),
    ],
)
def test_the_cause_is_named(machine, small_model, flags, pattern):
    machine.reset(flags)
    assert_refused(small_model, pattern)


@pytest.mark.parametrize("batch", [2, 3])
def test_the_self_check_covers_its_later_sizes_of_batch(machine, small_model, batch):
    machine.reset(f"--corrupt noise:{batch}")
    with pytest.raises(DeviceError, match="failed its self-check"):
        Llama(small_model, device="cuda")


def test_a_bad_gpu_is_passed_over_for_a_good_one(machine, small_model):
    machine.reset("--gpus 2 --cc 5.2,8.6")
    with pytest.warns(DeviceWarning, match="runs on cuda:1, but cuda:0 .*too old"):
        Llama(small_model).close()


def test_no_driver_is_news_only_to_those_who_ask(machine, small_model, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CUDA_DRIVER", os.devnull)
    assert list(layers_by_device(Llama(small_model))) == ["cpu"]
    assert_refused(small_model, r"no NVIDIA driver .*needs CUDA 1\d\.0", n_gpu_layers=-1)


def test_gpus_hidden_on_purpose_are_no_news(machine, small_model, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert list(layers_by_device(Llama(small_model))) == ["cpu"]
    assert machine.counters()["calls"] == 0


def test_importing_opens_no_driver(machine):
    assert run_python("import surefoot; surefoot.Llama").stats == {}


def load_with_build(options, model, flags):
    """Builds the engine another way, and gives what loading a model with it then prints."""
    build = ROOT / "build" / "variant"
    nvcc = os.environ.get("SUREFOOT_NVCC_12")
    if "ARCHITECTURES" in options and not nvcc:
        pytest.skip("SUREFOOT_NVCC_12 does not name a CUDA 12 compiler")
    compiler = [f"-DCMAKE_CUDA_COMPILER={nvcc}"] if nvcc else []
    source = ["-S", ROOT, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", "-DSUREFOOT_WERROR=ON"]
    for arguments in ([*source, "-B", build, *compiler, *options.split()], ["--build", build]):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    script = f"""
        from surefoot import Llama
        llm = Llama({str(model)!r})
        llm.eval(range(20))
        print(llm.placement)
    """
    run = run_python(script, flags, env={"SUREFOOT_LIB_PATH": str(build / "vendor" / "engine")})
    assert (run.returncode, run.stats["violations"]) == (0, 0), run.stderr
    return run


@pytest.mark.full
def test_a_driver_and_a_build_without_cuda(small_model):
    run = load_with_build("-DSUREFOOT_CUDA=OFF", small_model, "")
    assert re.search(r'DeviceWarning: .*without CUDA.*CMAKE_ARGS="-DGGML_CUDA=on" pip', run.stderr)
    assert_documented("built without CUDA", run.stderr)
    assert run.stdout.startswith("cpu ")


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("--cc 7.0", r"sm_70.*error 209 .*no code for the card.*has {code}"),
        ("--cc 6.1", r"sm_61.*error 209 .*need a CUDA 12 compiler"),
        (
            "--cc 8.6 --driver 12.4",
            r"error 222 .*from CUDA 12\.9, and the driver supports CUDA 12\.4",
        ),
    ],
)
@pytest.mark.parametrize(
    ("built", "code"),
    [full("75-virtual", "PTX for sm_75"), full("75", "sm_75, PTX for sm_75")],
    scope="module",  # So that each is built once.
)
def test_a_build_with_no_code_for_the_card(small_model, built, code, flags, pattern):
    options = f"-DSUREFOOT_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES={built}"
    run = load_with_build(options, small_model, flags)
    assert re.search(pattern.format(code=code), run.stderr)
    if "209" in pattern:
        assert_documented("CUDA error 209", run.stderr)
    assert run.stdout.startswith("cpu ")
    assert run.stats["launches"] == 0


@pytest.mark.full
def test_kernels_are_chosen_by_the_module_not_the_card(small_model):
    options = "-DSUREFOOT_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=61-virtual"
    run = load_with_build(options, small_model, "--cc 7.0")
    assert re.match(r"cuda:0 \(.*sm_70, products=dp4a attention=rows\)", run.stdout)
