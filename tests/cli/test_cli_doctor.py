"""`surefoot doctor` on a machine whose library, or driver, may be broken in any way."""

import json
import os
import platform
import re
import signal
import subprocess
import sys

import pytest
from cli_process import start, surefoot

from support.doctor import doctor, doctor_output, only_finding
from support.fake_drivers import CRASH, HANG, STUB, fake_driver
from support.small_libraries import compile_library, elf_library
from support.troubleshooting import assert_documented
from surefoot import __version__
from surefoot.cli.doctor import surroundings
from surefoot.errors import DeviceError
from surefoot.native.library import find_library
from surefoot.native.system import gpu_count, system_info

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It compiles ELF libraries")


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "LLAMA_CPP_LIB_PATH", "SUREFOOT_CPU"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def driver(monkeypatch, tmp_path):
    def install(name="libcuda.so.1", **options):
        path = fake_driver(tmp_path / name, **options)
        monkeypatch.setenv("SUREFOOT_CUDA_DRIVER", str(path))
        return path

    return install


def test_a_healthy_machine_without_a_gpu(tmp_path, monkeypatch):
    # The child must not take a module from the working folder.
    (tmp_path / "json.py").write_text("raise SystemExit(7)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUREFOOT_API_KEY", "not for pasting")
    report = doctor()
    assert (report["version"], report["others"]) == (1, [])
    assert (report["driver"], report["gpus"], report["model"]) == (None, [], None)
    assert report["installation"]["surefoot"] == __version__
    assert report["library"]["path"] == str(find_library())
    assert "not for pasting" not in json.dumps(report)

    build, cpu = report["library"]["build"], report["cpu"]
    comments = subprocess.check_output(["readelf", "-p", ".comment", find_library()], text=True)
    assert re.fullmatch(r"(GCC|Clang) (\d+\.\d+\.\d+)", build["compiler"])[2] in comments
    processor = {"x86_64": "x86-64", "aarch64": "arm64"}[platform.machine()]
    assert build["target"].startswith(f"{processor} Linux")
    assert (cpu["kernels"], cpu["threads"]) == (
        system_info().cpu_kernels,
        system_info().usable_cores,
    )
    with open("/proc/cpuinfo") as cpus:
        assert ("avx2" in cpu["features"]) == ("avx2" in cpus.read().split())


def test_the_text(tiny_path):
    result = surefoot("doctor", tiny_path)
    assert result.stderr == ""
    rows = dict(re.findall(r"^(\w[\w ]*?)  +(.*)", result.output, re.MULTILINE))
    assert rows["Library"] == str(find_library())
    assert (rows["Driver"], rows["GPUs"], rows["Fits"]) == ("none", "none", "yes")
    assert rows["Context"] == "512 tokens (trained for 512)"
    assert rows["On cpu"].startswith("layers 0-1: 0.1 MiB weights, ")
    assert result.output.endswith("\n\nNo problems found.\n") or rows["CPU kernels"] == "generic"


def test_a_library_that_will_not_load(tmp_path, tiny_path):
    engine = elf_library(tmp_path / "engine.so", elf_library(tmp_path / "gone" / "libgone.so"))
    result = surefoot("doctor", tiny_path, SUREFOOT_LIB_PATH=str(engine))
    assert (result.status, result.stderr) == (1, "surefoot: error: the doctor found 1 error\n")
    assert f"{engine} (does not load)\n" in result.stdout
    assert re.search(r"\nError \(library\): Cannot load .*libgone.so.*Install it", result.stdout)


def test_a_missing_library_and_llama_cpps_variable(monkeypatch, tmp_path):
    monkeypatch.setenv("SUREFOOT_LIB_PATH", str(tmp_path))
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(tmp_path))
    missing, ignored = (report := doctor())["findings"]
    assert (report["library"], report["cpu"], report["gpus"]) == (None, None, None)
    assert (missing["severity"], ignored["severity"]) == ("error", "note")
    assert_documented("LLAMA_CPP_LIB_PATH is ignored", ignored["message"])
    assert re.search(r"\nLibrary +not found\n", doctor_output()[1])


@pytest.mark.full
def test_a_library_that_crashes_the_loader(monkeypatch, tmp_path):
    source = "__attribute__((constructor)) void start(void) { __builtin_trap(); }"
    monkeypatch.setenv("SUREFOOT_LIB_PATH", str(compile_library(tmp_path / "trap.so", source)))
    message = only_finding(doctor(), "error", "library")
    assert_documented("Loading the engine ... crashed", message)
    assert re.search(r"\(SIG(ILL|TRAP)\): it may be damaged. Unset SUREFOOT_LIB_PATH", message)

    cut = compile_library(tmp_path / "libcut.so", "char data[100000] = {1};")
    options = ["-Wl,--no-as-needed,-rpath,$ORIGIN", f"-L{tmp_path}", "-lcut"]
    monkeypatch.setenv("SUREFOOT_LIB_PATH", str(elf_library(tmp_path / "top.so", options=options)))
    os.truncate(cut, 5000)
    assert f"it needs libcut.so, but {cut} is cut off" in only_finding(doctor(), "error", "library")


def test_the_kernel_set_variable(monkeypatch):
    monkeypatch.setenv("SUREFOOT_CPU", "generic")
    [finding] = (report := doctor())["findings"]
    assert (report["ok"], report["cpu"]["kernels"]) == (True, "generic")
    assert_documented("The generic CPU kernels are in use", finding["message"])
    assert finding["message"].endswith("Unset SUREFOOT_CPU")
    monkeypatch.setenv("SUREFOOT_CPU", "abacus")
    [finding] = doctor()["findings"]
    assert (finding["severity"], finding["subject"]) == ("error", "cpu")


def test_a_driver_that_finds_no_gpu(driver, monkeypatch):
    # What it prints must not be taken for an answer.
    path = driver(on_load='long write(); write(1, "{noise", 6); write(2, "\\xff", 1);')
    report = doctor()
    assert (report["driver"], report["gpus"]) == ({"path": str(path), "cuda_version": "13.0"}, [])
    assert_documented("The NVIDIA driver finds no GPU", only_finding(report, "warning", "driver"))
    only_finding(doctor("--device", "cuda"), "error", "driver")

    driver(cuInit=CRASH)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    message = only_finding(doctor(), "note", "driver")
    assert_documented("CUDA_VISIBLE_DEVICES hides every GPU", message)


def test_the_toolkits_stub(driver):
    path = driver(**STUB)
    report = doctor()
    assert (report["driver"], report["gpus"]) == ({"path": str(path), "cuda_version": None}, None)
    assert_documented("CUDA error 34", only_finding(report, "error", "driver"))


def test_other_refusals_that_the_doctor_passes_on(driver):
    def refusal(name, **options):
        driver(name, **options)
        with pytest.raises(DeviceError) as caught:
            gpu_count()
        return str(caught.value)

    assert_documented("the NVIDIA driver is too old", refusal("old.so", version=11080))
    assert_documented("CUDA error 803", refusal("803.so", cuInit="return 803;"))
    assert_documented("CUDA error 804", refusal("804.so", cuInit="return 804;"))
    assert_documented("CUDA error 999", refusal("999.so", cuInit="return 999;"))


def test_a_variable_that_names_no_driver(monkeypatch, tmp_path):
    needy = elf_library(tmp_path / "needy.so", elf_library(tmp_path / "gone" / "libgone.so"))
    monkeypatch.setenv("SUREFOOT_CUDA_DRIVER", str(needy))
    message = only_finding(doctor(), "error", "driver")
    assert_documented("SUREFOOT_CUDA_DRIVER names ..., which does not load", message)
    assert "it needs libgone.so" in message
    monkeypatch.setenv("SUREFOOT_CUDA_DRIVER", str(tmp_path / "gone" / "libgone.so"))
    assert_documented("is no driver", only_finding(doctor(), "error", "driver"))


def test_a_driver_that_is_there_but_does_not_load(monkeypatch, tmp_path):
    monkeypatch.delenv("SUREFOOT_CUDA_DRIVER")
    (path := tmp_path / "libcuda.so.1").touch()
    result = surefoot("doctor", "--json", LD_LIBRARY_PATH=str(tmp_path))
    if (report := json.loads(result.output))["driver"]:
        pytest.skip("This machine has a driver")
    message = report["findings"][-1]["message"]
    assert_documented("The NVIDIA driver ... does not load", message)
    assert f"{path} does not load: it is empty. Reinstall" in message

    path.unlink()
    path.symlink_to(gone := tmp_path / "libcuda.so.535.104")
    monkeypatch.setattr(surroundings, "_DRIVER_FOLDERS", [tmp_path])
    message = only_finding(doctor("--device", "cuda"), "error", "driver")
    assert f"it is a link to {gone}, which is gone" in message


def test_a_card_without_a_driver(monkeypatch, tmp_path):
    monkeypatch.delenv("SUREFOOT_CUDA_DRIVER")
    monkeypatch.setattr(surroundings, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(surroundings, "driver_file", lambda: None)

    def add_device(address, vendor, kind):
        (tmp_path / address).mkdir()
        (tmp_path / address / "vendor").write_text(f"{vendor}\n")
        (tmp_path / address / "class").write_text(f"{kind}\n")

    add_device("0000:00:02.0", "0x8086", "0x030000")  # Intel's graphics.
    add_device("0000:01:00.1", "0x10de", "0x040300")  # NVIDIA's audio.
    assert not surroundings.has_nvidia_card()
    add_device("0000:01:00.0", "0x10de", "0x030200")
    if (report := doctor())["driver"]:
        pytest.skip("This machine has a driver")
    message = only_finding(report, "warning", "driver")
    assert_documented("There is an NVIDIA card, but no driver", message)


@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        ({"on_load": CRASH}, "SIGSEGV"),
        ({"cuInit": 'void _Exit(int); long write(); write(2, "oh no\\n", 6); _Exit(3);'},
         'exit status 3, after printing "oh no"'),
    ],
)  # fmt: skip
def test_a_driver_that_crashes(driver, tiny_path, fault, ending):
    driver(**fault)
    message = only_finding(report := doctor(tiny_path), "error", "driver")
    assert_documented("The NVIDIA driver crashed", message)
    assert f"({ending}). Reboot" in message
    assert [device["device"] for device in report["model"]["plan"]["devices"]] == ["cpu"]


def test_the_cpu_alone_leaves_the_driver_unopened(driver, tiny_path):
    driver(on_load=CRASH)
    report = doctor(tiny_path, "--device", "cpu")
    assert (report["others"], report["gpus"], report["model"]["plan"]["fits"]) == ([], None, True)


def hanging_driver(driver, tmp_path):
    """Gives a pipe that the driver writes to once it hangs, and that ends with its process."""
    os.mkfifo(pipe := tmp_path / "pipe")
    driver(cuInit=f'int open(); long write(); write(open("{pipe}", 1), "!", 1); {HANG}')
    return pipe


def test_a_driver_that_hangs(driver, tmp_path):
    pipe = os.open(hanging_driver(driver, tmp_path), os.O_RDONLY | os.O_NONBLOCK)
    with open(pipe, "rb", buffering=0) as signs:
        message = only_finding(doctor("--timeout", 3), "error", "driver")
        assert (signs.read(1), signs.read(1)) == (b"!", b"")
    assert_documented("did not answer within", message)


@pytest.mark.full
def test_ctrl_c_leaves_no_process_in_the_driver(driver, tmp_path):
    pipe = hanging_driver(driver, tmp_path)
    with start("doctor") as process, open(pipe, "rb", buffering=0) as signs:
        assert signs.read(1) == b"!"
        process.send_signal(signal.SIGINT)
        assert (process.wait(), signs.read(1)) == (130, b"")
