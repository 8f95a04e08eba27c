"""Each way in which Linux fails to load a library, provoked for real, is named with its cure."""

import ctypes
import os
import platform
import re
import shutil
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from loader_programs import PRINT_FAILURES

from support.small_libraries import CC, compile_library, elf_library
from support.troubleshooting import assert_documented
from surefoot.errors import LibraryError
from surefoot.native import abi, library
from surefoot.native.diagnosis import causes, search
from surefoot.native.diagnosis.host import this_host

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine(), platform.libc_ver()[0]) != ("linux", "x86_64", "glibc"),
    reason="The libraries are built for x86-64 Linux with glibc",
)

ENGINE = library.find_library()


@pytest.fixture
def failure(monkeypatch):
    """Loads a file as the engine, and gives what the error says after the path."""

    def load(path):
        monkeypatch.setenv("SUREFOOT_LIB_PATH", str(path))
        with pytest.raises(LibraryError) as caught:
            library.engine.__wrapped__()
        start, _, cause = str(caught.value).partition(f"{path}: ")
        assert start == "Cannot load the engine "
        return cause

    return load


def failures_in_new_process(*paths, prefix=(), **variables):
    command = [*prefix, sys.executable, "-c", PRINT_FAILURES, *paths]
    return subprocess.check_output(command, env=os.environ | variables, text=True).splitlines()


def for_arm64(path, copy):
    data = bytearray(path.read_bytes())
    struct.pack_into("<H", data, 18, 183)
    copy.parent.mkdir(exist_ok=True)
    copy.write_bytes(data)
    return copy


def test_files_that_are_no_library(failure, tmp_path):
    (path := tmp_path / "engine.so").write_text("version https://git-lfs.github.com/spec/v1\n" * 3)
    assert_documented("it is not a shared library", failure(path))
    path.write_bytes(b"")
    assert_documented("it is empty", failure(path))
    for options in (["-c"], ["-pie", "-fPIE"], ["-no-pie"]):
        command = [*CC.split(), *options, "-xc", "-", "-o", path]
        subprocess.run(command, input=b"int main(void) { return 0; }", check=True)
        assert_documented("it is a program or an object file", failure(path))


def test_a_file_that_is_cut_off_anywhere(tmp_path):
    """In a process of its own, since `dlopen` would die of it."""
    data = ENGINE.read_bytes()
    sizes = [5, 40, 64, 200, 1000, 4096, 20_000, len(data) // 3, len(data) // 2]
    for size in sizes:
        (tmp_path / str(size)).write_bytes(data[:size])
    bare = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])"]
    assert subprocess.call([*bare, tmp_path / "20000"], cwd=tmp_path) < 0
    messages = failures_in_new_process(*(tmp_path / str(size) for size in sizes))
    for size, message in zip(sizes, messages, strict=True):
        assert_documented("it is cut off", message)
        assert f"it has {size:,} bytes of at least" in message


def test_a_damaged_file(failure, tmp_path):
    (path := tmp_path / "engine.so").write_bytes(b"MZ" + bytes(200))
    assert_documented("it is damaged", failure(path))


def test_another_processor(failure, tmp_path):
    cause = failure(elf_library(tmp_path / "narrow.so", options=["-m32"]))
    assert_documented("it is built for ..., but this Python is for", cause)
    assert "built for 32-bit x86 Linux, but this Python is for x86-64 Linux" in cause
    assert "built for arm64 Linux" in failure(for_arm64(ENGINE, tmp_path / "arm.so"))


def test_a_32_bit_python(monkeypatch):
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    cause = causes.static_fault(ENGINE)
    assert "x86-64 Linux, but this Python is for 32-bit x86 Linux. Install a 64-bit Python" in cause


def test_a_package_copied_from_another_system(monkeypatch, tmp_path):
    for_arm64(ENGINE, tmp_path / "libsurefoot.dylib")
    monkeypatch.delenv("SUREFOOT_LIB_PATH", raising=False)
    monkeypatch.setattr(sys.modules["surefoot.native"], "__path__", [str(tmp_path)])
    with pytest.raises(LibraryError, match=r"libsurefoot\.dylib, but it is built for .*own pip"):
        library.find_library()


@pytest.mark.parametrize("name", ["libc.musl-x86_64.so.1", "libc.so"])
def test_another_c_library(failure, tmp_path, name):
    cause = failure(elf_library(tmp_path / "engine.so", elf_library(tmp_path / "musl" / name)))
    assert_documented("it is built for the C library", cause)
    assert "musl, but this Python uses glibc" in cause
    alpine = replace(this_host(), libc="musl")
    assert "glibc, but this Python uses musl" in causes.static_fault(ENGINE, alpine)


@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])
def test_a_missing_dependency_and_where_it_was_sought(tmp_path, tags):
    gone = elf_library(tmp_path / "elsewhere" / "libgone.so.3")
    options = [f"-Wl,{tags},-rpath,$ORIGIN/../own", "-Wl,--no-as-needed", "-lm"]
    engine = elf_library(tmp_path / "lib" / "engine.so", gone, options=options)
    variable = f"{tmp_path}/first:{os.environ.get('LD_LIBRARY_PATH', '')}"
    [message] = failures_in_new_process(engine, LD_LIBRARY_PATH=variable)
    assert_documented("it needs ..., which was not found", message)
    assert "it needs libgone.so.3, which" in message
    assert "libm.so" not in message
    places = re.search(r"It was sought in (.*)\. Install it", message)[1].split(", ")

    # The dynamic linker's own account of the same search.
    for folder in ("first", "own"):
        (tmp_path / folder).mkdir()
    bare = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", engine]
    variables = os.environ | {"LD_DEBUG": "libs", "LD_LIBRARY_PATH": variable.rstrip(":")}
    trace = subprocess.run(bare, env=variables, capture_output=True, text=True).stderr
    trace = trace[trace.index("find library=libgone") :]
    tried = re.findall(r"(?:trying file=(.*)/libgone.so.3|search cache=(.*))", trace)
    tried = [os.path.normpath(folder or cache) for folder, cache in tried]
    real = list(dict.fromkeys(filter(os.path.exists, tried)))
    assert [place for place in places if place in real] == real


def test_a_dependency_that_lacks_its_own(failure, tmp_path):
    deep = elf_library(tmp_path / "elsewhere" / "libdeep.so")
    other = elf_library(tmp_path / "elsewhere" / "libother.so")
    middle = elf_library(tmp_path / "libmiddle.so", deep)
    # A RUNPATH serves only its owner, so libdeep.so is not found beside the engine.
    shutil.copy(deep, tmp_path)
    options = ["-Wl,--enable-new-dtags,-rpath,$ORIGIN"]
    cause = failure(elf_library(tmp_path / "engine.so", middle, other, options=options))
    assert "it needs libother.so, which was not found" in cause
    assert "Also, it needs libmiddle.so, which needs libdeep.so, which was not found" in cause
    options = ["-Wl,--disable-new-dtags,-rpath,$ORIGIN"]
    cause = failure(elf_library(tmp_path / "engine.so", middle, other, options=options))
    assert "libdeep" not in cause


def test_a_dependency_that_is_there_but_useless(failure, tmp_path):
    good = elf_library(tmp_path / "elsewhere" / "libodd.so")
    engine = elf_library(tmp_path / "engine.so", good, options=["-Wl,-rpath,$ORIGIN"])
    copy = for_arm64(good, tmp_path / good.name)
    assert f"which was not found ({copy} is for arm64 Linux)" in failure(engine)
    copy.write_text("text")
    assert f"it needs libodd.so, but {copy} is not a shared library" in failure(engine)


def test_a_search_path_that_is_set_too_late(failure, tmp_path, monkeypatch):
    late = elf_library(tmp_path / "late" / "liblate.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(late.parent))
    cause = failure(elf_library(tmp_path / "engine.so", late))
    assert_documented("LD_LIBRARY_PATH must be set before Python starts", cause)
    assert cause.count(str(late.parent)) == 1


def test_a_folder_whose_name_is_not_utf_8(failure, tmp_path):
    folder = tmp_path / os.fsdecode(b"K\xe4se")
    gone = elf_library(tmp_path / "libgone.so")
    assert "it needs libgone.so" in failure(elf_library(folder / "needy.so", gone))
    assert "lacks sf_abi_version" in failure(elf_library(folder / "other.so"))


def test_glibc_is_too_old(failure, tmp_path):
    libc = elf_library(tmp_path / "future" / "libc.so.6", version="GLIBC_2.100")
    libm = elf_library(tmp_path / "future" / "libm.so.6", version="GLIBC_2.99")
    cause = failure(elf_library(tmp_path / "engine.so", libm, libc))
    assert_documented("glibc is too old", cause)
    found = subprocess.check_output(["getconf", "GNU_LIBC_VERSION"], text=True).split()[1]
    assert f"it needs glibc 2.100, and this system has {found}. Use a newer system" in cause
    assert "Also" not in cause


def test_the_cpp_runtime_is_too_old(failure, tmp_path):
    future = elf_library(tmp_path / "future" / "libstdc++.so.6", version="GLIBCXX_3.4.99")
    cause = failure(elf_library(tmp_path / "engine.so", future))
    assert_documented("libstdc++.so.6 is too old", cause)
    path, newest = re.search(r"needs GLIBCXX_3.4.99, .* in (/[^ ,]+).* is (\S+)\. ", cause).groups()
    versions = subprocess.check_output(["readelf", "--version-info", path], text=True)
    assert newest == re.findall(r"Name: (GLIBCXX_3[\d.]+)", versions)[-1]


def test_a_feature_mark_is_not_taken_for_a_version(failure, tmp_path):
    future = elf_library(tmp_path / "future" / "libstdc++.so.6", version="CXXABI_1.3.99")
    assert " is CXXABI_1.3." in failure(elf_library(tmp_path / "engine.so", future))


def test_an_old_copy_that_conda_loaded_first(failure, tmp_path):
    new = elf_library(tmp_path / "libshadowed.so.1", version="SHADOWED_2")
    old = elf_library(tmp_path / "env" / "lib" / new.name, version="SHADOWED_1")
    (tmp_path / "env" / "conda-meta").mkdir()
    ctypes.CDLL(old)
    cause = failure(elf_library(tmp_path / "engine.so", new, options=["-Wl,-rpath,$ORIGIN"]))
    assert f"newest in {old}, which is loaded already, is SHADOWED_1. That copy is conda's" in cause


def test_a_file_system_mounted_noexec(tmp_path):
    mount = 'mount -t tmpfs -o noexec none "$0" && cp "$1" "$0/engine.so" && shift && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path, ENGINE]
    if not shutil.which("unshare") or subprocess.call([*prefix, "true"]) != 0:
        pytest.skip("This user may not have mounts of their own")
    [message] = failures_in_new_process(tmp_path / "engine.so", prefix=prefix)
    assert_documented("its file system is mounted noexec", message)


def test_a_file_that_may_not_be_read(tmp_path):
    (path := elf_library(tmp_path / "engine.so")).chmod(0)
    # Root may read anything, until it gives up its capabilities.
    prefix = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    if not shutil.which("setpriv") or subprocess.call([*prefix, "test", "-r", path]) == 0:
        pytest.skip("No file can be kept from this user")
    [message] = failures_in_new_process(path, prefix=prefix)
    assert_documented("it cannot be read", message)
    assert message.endswith("(Permission denied). Make it readable to this user")


def test_any_other_refusal_is_quoted(failure, tmp_path):
    source = "extern int nowhere; int f(void) { return nowhere; }"
    cause = failure(compile_library(tmp_path / "engine.so", source))
    assert_documented("the system refuses it", cause)
    assert "(undefined symbol: nowhere). Unset SUREFOOT_LIB_PATH" in cause


def test_the_wrong_library(failure, tmp_path):
    def cause_for(name, result):
        source = f"int {name}(void) {{ return {result}; }}"
        return failure(compile_library(tmp_path / f"{name}{result}.so", source))

    assert_documented("it is not Surefoot's engine", cause_for("unrelated", 0))
    assert_documented("it is llama.cpp's library", cause_for("llama_backend_init", 0))
    assert_documented("it has ABI version", cause := cause_for("sf_abi_version", -7))
    assert f"-7, but this package needs {abi.ABI_VERSION}" in cause
    cause = cause_for("sf_abi_version", abi.ABI_VERSION)
    assert_documented("it is from another version of Surefoot", cause)
    assert "lacks sf_last_error" in cause


def test_libraries_that_load_are_found_faultless():
    """Else the doctor could blame the wrong thing. NumPy's come with an RPATH and a chain."""
    import numpy as np

    modules = sorted(Path(np.__file__).parent.glob("*core/_multiarray_umath*.so"))
    assert modules
    assert [causes.static_fault(path) for path in (ENGINE, *modules)] == [None, None]


def test_the_linkers_cache_is_read_as_ldconfig_reads_it():
    listing = subprocess.check_output(["/sbin/ldconfig", "-p"], text=True)
    path = Path(re.search(r"libresolv\.so\.2 \(libc6,x86-64.*=> (.*)", listing)[1])
    assert path in list(search._in_linker_cache(path.name))


def test_a_refusal_by_windows_policy():
    """The error is made up, since not even Wine has policies or virus scanners."""
    error = OSError("[WinError 4551] An Application Control policy has blocked this file")
    error.winerror = 4551
    assert_documented("Windows blocks it", str(causes.unloadable_library(ENGINE, error)))
