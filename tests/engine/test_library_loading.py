"""A library that is missing or wrong gets an error that says what to do."""

import os
import subprocess
import sys

import pytest

from surefoot import Llama
from surefoot.errors import InvalidArgumentError, LibraryError
from surefoot.native import abi, library
from surefoot.native.system import system_info

load_afresh = library.engine.__wrapped__


def test_the_variable_names_a_file_or_its_folder(monkeypatch):
    path = library.find_library()
    for value in (path, path.parent):
        monkeypatch.setenv("SUREFOOT_LIB_PATH", str(value))
        assert library.find_library() == path


def test_a_wrong_variable_is_not_passed_over(monkeypatch, tmp_path):
    monkeypatch.setenv("SUREFOOT_LIB_PATH", str(tmp_path))
    with pytest.raises(LibraryError, match=f"SUREFOOT_LIB_PATH.*{tmp_path.name}"):
        load_afresh()


def test_a_package_without_its_library(monkeypatch, tmp_path):
    monkeypatch.delenv("SUREFOOT_LIB_PATH", raising=False)
    monkeypatch.setattr(sys.modules["surefoot.native"], "__path__", [str(tmp_path)])
    with pytest.raises(LibraryError, match="install Surefoot with pip"):
        load_afresh()


def test_a_file_that_is_no_library(monkeypatch, tmp_path):
    (path := tmp_path / "text.so").write_text("not a library")
    monkeypatch.setenv("SUREFOOT_LIB_PATH", str(path))
    with pytest.raises(LibraryError, match=r"Cannot load the engine .*text\.so"):
        load_afresh()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("int unrelated(void) { return 0; }", "sf_abi_version"),
        ("int sf_abi_version(void) { return -7; }", "ABI version -7.*reinstall"),
        (f"int sf_abi_version(void) {{ return {abi.ABI_VERSION}; }}", "sf_last_error"),
    ],
    ids=["another library", "another version", "a function missing"],
)
def test_the_wrong_library(monkeypatch, tmp_path, source, cause):
    path = tmp_path / "wrong.so"
    command = [*os.environ.get("CC", "cc").split(), "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("SUREFOOT_LIB_PATH", str(path))
    with pytest.raises(LibraryError, match=cause):
        load_afresh()


def test_the_kernel_set_is_chosen_and_reported(tiny_path, kernel_set):
    [device] = Llama(tiny_path, device="cpu").placement
    assert device.kernels == system_info().cpu_kernels
    if kernel_set == "generic":
        assert device.kernels == "generic"


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc/cpuinfo")
def test_a_cpu_with_avx2_does_not_get_the_plain_kernels(monkeypatch):
    with open("/proc/cpuinfo") as cpus:
        if not {"avx2", "fma", "f16c"} <= set(cpus.read().split()):
            pytest.skip("This CPU has no AVX2")
    monkeypatch.delenv("SUREFOOT_CPU", raising=False)
    assert system_info().cpu_kernels != "generic"


def test_an_unknown_kernel_set(monkeypatch, tiny_path):
    monkeypatch.setenv("SUREFOOT_CPU", "abacus")
    with pytest.raises(InvalidArgumentError, match=r"SUREFOOT_CPU.*abacus.*generic"):
        Llama(tiny_path, device="cpu")
