"""The Linux wheels, on machines unlike the one that built them."""

import shutil
import sys

import pytest
from distributions import (
    ARM_WHEEL,
    AWKWARD_NAME,
    LINUX_WHEEL,
    ROOT,
    TRY_WHEEL,
    built,
    install_in_new_venv,
    run,
    tool,
)

from support import sim_gpu
from support.troubleshooting import assert_documented
from surefoot.native.system import system_info

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv") / AWKWARD_NAME
    return install_in_new_venv(folder, "--only-binary=:all:", built(LINUX_WHEEL))


def emulator(processor):
    return shutil.which(f"qemu-{processor}") or pytest.skip("qemu-user is not installed")


def test_it_chats_with_no_compiler_on_the_path(programs, real_model):
    question = ["What is the capital of France?", "--temp=0", "-n", "7"]
    reply = run(programs / "surefoot", "run", real_model, *question, PATH=str(programs))
    assert reply == "The capital of France is Paris.\n"


def test_it_uses_this_cpus_fastest_kernels(programs, real_model):
    report = run(programs / "python", TRY_WHEEL, real_model, PATH=str(programs))
    assert report == f"Paris.\ncpu {system_info().cpu_kernels}\n"


def test_it_runs_on_a_cpu_without_avx(programs, real_model):
    command = [emulator("x86_64"), "-cpu", "Nehalem", programs / "python", TRY_WHEEL, real_model]
    assert run(*command, PATH=str(programs)) == "Paris.\ncpu generic\n"


def test_emulated_avx2_answers_rightly_or_is_refused_with_a_cure(programs, real_model):
    """QEMU 7.2 flushes subnormal halves, as no CPU does, and Q6_K's scales are that small."""
    command = [emulator("x86_64"), "-cpu", "Haswell", programs / "python", TRY_WHEEL, real_model]
    report = run("sh", "-c", '"$@" 2>&1 || true', "sh", *command)
    if not report.endswith("Paris.\ncpu avx2\n"):
        assert_documented("kernels failed their self-check", report)
        assert "set SUREFOOT_CPU=generic" in report
        assert run(*command, SUREFOOT_CPU="generic") == "Paris.\ncpu generic\n"


def on_a_simulated_gpu(programs, model, flags):
    command = ["env", f"PATH={programs}", programs / "python", "-I", TRY_WHEEL, model, "cuda"]
    return run(sim_gpu.SCRIPT, "--fast", *flags.split(), "--", *command)


def test_it_runs_a_real_model_on_a_gpu_with_driver_525(programs, real_model):
    reply, place = on_a_simulated_gpu(programs, real_model, "--driver 12.0").splitlines()
    assert reply == "Paris."
    assert place.startswith("cuda:0 ")


def test_every_card_gets_kernels_that_pass_the_self_check(programs, tiny_path):
    """Cards of the years before CUDA 12.9 must do without PTX, which their drivers may refuse."""
    source = "import sys, surefoot; print(surefoot.Llama(sys.argv[1], device='cuda').placement)"
    old = ["6.1", "7.0", "7.5", "8.0", "8.6", "8.7", "8.9", "9.0"]
    new = ["10.0", "10.3", "12.0", "12.1"]
    for cards, driver in ((old, "12.0"), (new, "12.8"), (["11.0", "14.0"], "13.0")):
        for card in cards:
            flags = ["--fast", "--cc", card, "--driver", driver]
            placement = run(
                sim_gpu.SCRIPT, *flags, "--", programs / "python", "-c", source, tiny_path
            )
            assert placement.startswith("cuda:0"), card


@pytest.mark.parametrize(
    ("wheel", "python", "processor", "cpu", "kernels"),
    [
        (LINUX_WHEEL, "python-oldest", "x86_64", "Nehalem", "generic"),  # See QEMU's AVX2, above.
        (ARM_WHEEL, "python-aarch64", "aarch64", "neoverse-n1", "neon-dotprod"),
        (ARM_WHEEL, "python-aarch64", "aarch64", "cortex-a53", "neon"),
    ],
    ids=["x86-64", "Arm with dot products", "Arm without"],
)
def test_it_runs_on_the_oldest_glibc_of_its_tag(
    real_model, tmp_path, wheel, python, processor, cpu, kernels
):
    [site] = tool(python).glob("lib/python3.??/site-packages")
    version = site.parent.name.removeprefix("python")
    tags = [f"--platform=manylinux2014_{processor}", f"--platform=manylinux_2_17_{processor}"]
    options = [*tags, f"--python-version={version}", "--only-binary=:all:", "--no-compile"]
    # All that a GGUF file needs. llguidance has no wheel for so old a system.
    for packages in (
        ["--no-deps", built(wheel)],
        ["jinja2", "numpy", "regex", "typing_extensions"],
    ):
        run(sys.executable, "-m", "pip", "install", "--target", tmp_path, *options, *packages)

    root = tool(f"gcc-{processor}") / f"{processor}-conda-linux-gnu" / "sysroot"
    libraries = f"{root}/lib64:{tool(python)}/lib"
    system = ["-cpu", cpu, "-L", root, "-E", f"LD_LIBRARY_PATH={libraries}"]
    command = [emulator(processor), *system, tool(python) / "bin" / "python3"]
    assert run(*command, "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))") == (
        "glibc 2.17\n"
    )
    report = run(*command, TRY_WHEEL, real_model, PYTHONPATH=str(tmp_path))
    assert report == f"Paris.\ncpu {kernels}\n"


@pytest.mark.parametrize("python", ["python-oldest", "python-newest"])
def test_the_oldest_and_newest_python(python, real_model, tmp_path):
    programs = install_in_new_venv(
        tmp_path, built(LINUX_WHEEL), "pytest", "hypothesis", python=tool(python) / "bin" / "python"
    )
    question = ["What is the capital of France?", "--temp=0", "-n", "7"]
    assert "Paris" in run(programs / "surefoot", "run", real_model, *question)
    run(programs / "python", "-m", "compileall", "-q", *tmp_path.glob("lib/*/*/surefoot"))
    # The suites that need no PyTorch.
    suites = ["api/test_completions.py", "api/test_lifecycle.py", "scheduler/test_scheduler.py"]
    pytest_there = [programs / "python", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    run(*pytest_there, *(ROOT / "tests" / suite for suite in suites))
