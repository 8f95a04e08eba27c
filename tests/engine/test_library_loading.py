"""Where the library is sought, and which kernels it then chooses."""

import os
import shutil
import subprocess
import sys

import pytest

from support.small_libraries import compile_library
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import InvalidArgumentError, LibraryError
from surefoot.native import library
from surefoot.native.diagnosis import causes  # noqa: F401  # Before a test hides its folder.
from surefoot.native.system import system_info

load_afresh = library.engine.__wrapped__

_GENERATE = """
import sys, surefoot
from surefoot.native.library import find_library
reply = surefoot.Llama(sys.argv[1])("Hi", max_tokens=4, temperature=0)["choices"][0]["text"]
print(ascii((str(find_library()), reply, "surefoot.native.diagnosis" in sys.modules)))
"""


def generate_in_new_process(model, **variables):
    command = [sys.executable, "-W", "error", "-c", _GENERATE, model]
    return subprocess.check_output(command, env=os.environ | variables, text=True).strip()


def expected_output(llm, path):
    return ascii((str(path), llm("Hi", max_tokens=4, temperature=0)["choices"][0]["text"], False))


def test_the_variable_names_a_file_or_its_folder(monkeypatch):
    path = library.find_library()
    for value in (path, path.parent):
        monkeypatch.setenv("SUREFOOT_LIB_PATH", str(value))
        assert library.find_library() == path


def test_the_path_is_absolute(monkeypatch):
    path = library.find_library()
    monkeypatch.chdir(path.parent)
    monkeypatch.setenv("HOME", str(path.parent))
    for value in (path.name, ".", "~"):
        monkeypatch.setenv("SUREFOOT_LIB_PATH", value)
        assert library.find_library() == path
    monkeypatch.setenv("SUREFOOT_LIB_PATH", "")
    monkeypatch.setattr(sys.modules["surefoot.native"], "__path__", ["elsewhere", "."])
    assert library.find_library() == path


@pytest.mark.parametrize("value", ["{folder}", "{folder}/none.so", "~no-such-user/x", "x" * 5000])
def test_a_wrong_variable_is_not_passed_over(monkeypatch, tmp_path, value):
    good = library.find_library().parent
    monkeypatch.setattr(sys.modules["surefoot.native"], "__path__", [str(good)])
    monkeypatch.setenv("SUREFOOT_LIB_PATH", value := value.format(folder=tmp_path))
    with pytest.raises(LibraryError, match=f"{value}.*Unset SUREFOOT_LIB_PATH") as caught:
        load_afresh()
    assert_documented("SUREFOOT_LIB_PATH is set, but there is no file", str(caught.value))


def test_a_package_without_its_library(monkeypatch, tmp_path):
    # Neither the working folder nor any search path may stand in.
    good = library.find_library().parent
    monkeypatch.chdir(good)
    for variable in ("LD_LIBRARY_PATH", "LLAMA_CPP_LIB_PATH"):
        monkeypatch.setenv(variable, str(good))
    monkeypatch.delenv("SUREFOOT_LIB_PATH", raising=False)
    folders = [str(tmp_path / "sources"), str(tmp_path / "built")]
    monkeypatch.setattr(sys.modules["surefoot.native"], "__path__", folders)
    with pytest.raises(LibraryError, match=r"sources or .*built: install Surefoot with") as caught:
        load_afresh()
    assert_documented("The engine, ..., is not in", str(caught.value))


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        ("Käse 模型 🧀", {}),
        ("Käse 模型", {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}),
        (os.fsdecode(b"K\xe4se in Latin-1"), {}),
    ],
    ids=["UTF-8", "an ASCII locale", "not UTF-8"],
)
@pytest.mark.skipif(sys.platform != "linux", reason="Other systems insist on Unicode")
def test_any_folder_holds_the_library_and_the_model(llm, tiny_path, tmp_path, name, variables):
    (folder := tmp_path / name).mkdir()
    copy, model = (shutil.copy(each, folder) for each in (library.find_library(), tiny_path))
    output = generate_in_new_process(model, SUREFOOT_LIB_PATH=str(folder), **variables)
    seen_as = os.fsencode(copy).decode("ascii", "surrogateescape") if variables else copy
    assert output == expected_output(llm, seen_as)


def test_other_libraries_variables_change_nothing(llm, tiny_path, tmp_path):
    fatal = "void _Exit(int); __attribute__((constructor)) void start(void) { _Exit(9); }"
    compile_library(tmp_path / "libllama.so", fatal)
    shutil.copy(tmp_path / "libllama.so", tmp_path / library.find_library().name)
    stale = dict.fromkeys(("CUDA_PATH", "CUDA_HOME", "HIP_PATH"), str(tmp_path / "removed"))
    folders = dict.fromkeys(("LLAMA_CPP_LIB_PATH", "LD_LIBRARY_PATH"), str(tmp_path))
    if inherited := os.environ.get("LD_LIBRARY_PATH"):
        folders["LD_LIBRARY_PATH"] += f":{inherited}"
    output = generate_in_new_process(tiny_path, **stale, **folders)
    assert output == expected_output(llm, library.find_library())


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
    with pytest.raises(InvalidArgumentError, match=r"SUREFOOT_CPU.*abacus.*generic") as caught:
        Llama(tiny_path, device="cpu")
    assert_documented("SUREFOOT_CPU is ..., but the kernel sets", str(caught.value))
