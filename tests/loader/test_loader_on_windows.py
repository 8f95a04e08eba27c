"""The loader and the doctor in CPython for Windows, under Wine."""

import json
import os
import shutil

import pytest
from loader_programs import PRINT_FAILURES

from support.fake_drivers import CRASH, HANG, fake_driver
from support.shared_data import REPOSITORY
from support.small_libraries import calling_source, clang_for, compile_library, elf_library
from support.troubleshooting import assert_documented
from support.wine import COMPILER, PYTHON, engine_build, windows_path

pytestmark = pytest.mark.full

SOURCES = {"PYTHONPATH": REPOSITORY / "src", "PYTHONDONTWRITEBYTECODE": "1"}
MINGW = f"{COMPILER} -static"


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "Käse 模型").mkdir()
    return path


@pytest.fixture
def failures(wine):
    def load(*paths, cwd=None, **variables):
        done = wine.python(PRINT_FAILURES, *paths, env=SOURCES | variables, cwd=cwd)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return load


@pytest.fixture
def doctor(wine):
    def run(*words, cwd=None, **variables):
        variables = SOURCES | {"SUREFOOT_LIB_PATH": engine_build()} | variables
        done = wine.run(
            PYTHON, "-m", "surefoot", "doctor", "--json", *words, env=variables, cwd=cwd
        )
        assert done.stdout.startswith("{"), done.stderr
        report = json.loads(done.stdout)
        assert done.returncode == (0 if report["ok"] else 1)
        return report

    return run


@pytest.fixture
def system_driver(wine):
    path = wine.system32 / "nvcuda.dll"
    yield lambda **bodies: fake_driver(path, compiler=MINGW, **bodies)
    path.unlink(missing_ok=True)


def dll(path, *needs, compiler=MINGW):
    return compile_library(path, calling_source(path, needs), *needs, compiler=compiler)


def test_files_that_cannot_be_loaded(failures, folder):
    (folder / "text.dll").write_text("not a library")
    (folder / "cut.dll").write_bytes((engine_build() / "surefoot.dll").read_bytes()[:50_000])
    elf_library(folder / "elf.dll")
    compile_library(folder / "old.dll", "int sf_abi_version(void) { return 0; }", compiler=MINGW)
    causes = {
        "none.dll": "but there is no file",
        "text.dll": "it is not a shared library",
        "cut.dll": "it is cut off: it has 50,000 bytes",
        "elf.dll": "Linux, but this Python is for x86-64 Windows",
        "old.dll": "it has ABI version 0",
    }
    messages = failures(*(folder / name for name in causes))
    for (name, cause), message in zip(causes.items(), messages, strict=True):
        assert windows_path(folder / name) in message
        assert cause in message


def test_a_32_bit_library(failures, folder):
    if not shutil.which("ld.lld-16"):
        pytest.skip("ld.lld-16 is not installed")
    [message] = failures(dll(folder / "narrow.dll", compiler=clang_for("i686-w64-mingw32")))
    assert "built for 32-bit x86 Windows, but this Python is for x86-64 Windows" in message


def test_the_missing_dependency_is_named(wine, failures, folder, tmp_path):
    deep = dll(tmp_path / "elsewhere" / "cudart64_12.dll")
    direct = dll(folder / "direct.dll", deep)
    indirect = dll(folder / "indirect.dll", direct)
    bare = wine.python("import ctypes, sys; ctypes.CDLL(sys.argv[1])", direct).stderr
    assert "(or one of its dependencies)" in bare
    assert "cudart64_12" not in bare

    first, second = failures(direct, indirect)
    assert (
        f"it needs cudart64_12.dll, which was not found. It was sought in {windows_path(folder)}, "
        f"{windows_path(PYTHON.parent)}, the os.add_dll_directory folders, "
        "C:\\windows\\System32. Put it"
    ) in first
    assert "it needs direct.dll, which needs cudart64_12.dll, which was not found" in second
    assert "Also" not in first + second


def test_mingws_runtime_is_missing(failures, folder):
    source = '#include <string>\nstd::string f() { return std::string(99, 1) + "x"; }'
    (path := folder / "dynamic.cpp").write_text(source)
    dynamic = compile_library(folder / "dynamic.dll", "", path, "-lstdc++", compiler=COMPILER)
    [message] = failures(dynamic)
    assert "it needs libstdc++-6.dll, which was not found" in message
    assert "link the engine with -static" in message


def test_only_safe_folders_are_searched(failures, folder, tmp_path):
    needed = dll(tmp_path / "elsewhere" / "needed.dll")
    engine = dll(folder / "engine.dll", needed)
    for place in ({"WINEPATH": needed.parent}, {"cwd": needed.parent}):
        [message] = failures(engine, **place)
        assert_documented("PATH and the working folder are never searched", message)
        assert f"There is one in {windows_path(needed.parent)}" in message

    # With an added folder it loads, and what is found there is not blamed for another's absence.
    needier = dll(folder / "needier.dll", needed, dll(tmp_path / "gone" / "gone.dll"))
    lacking, loaded = failures(needier, engine, ADDED=needed.parent)
    assert ("it needs gone.dll" in lacking, "needed.dll" in lacking) == (True, False)
    assert "it is not Surefoot's engine" in loaded


def test_a_healthy_machine(doctor, folder, tiny_path):
    shutil.copy(engine_build() / "surefoot.dll", folder)
    shutil.copy(tiny_path, model := folder / "模型.gguf")
    (folder / "inner").mkdir()
    # Drivers that anyone could have planted.
    for place in (folder, folder / "inner"):
        fake_driver(place / "nvcuda.dll", compiler=MINGW)
    variables = {"SUREFOOT_LIB_PATH": "..", "CUDA_PATH": "C:\\removed", "WINEPATH": folder}
    report = doctor(model, cwd=folder / "inner", **variables)
    assert (report["findings"], report["driver"], report["gpus"]) == ([], None, [])
    assert report["library"]["path"] == windows_path(folder / "surefoot.dll")
    assert report["library"]["build"]["target"] == "x86-64 Windows (MinGW)"
    assert (report["model"]["path"], report["model"]["plan"]["fits"]) == (windows_path(model), True)

    chosen = doctor(SUREFOOT_CUDA_DRIVER=folder / "nvcuda.dll")["driver"]
    assert chosen["path"] == windows_path(folder / "nvcuda.dll")


def test_the_driver_in_system32(doctor, system_driver):
    system_driver(
        cuInit="",
        cuDeviceGetCount="*first = 1;",
        cuDeviceGet="",
        cuDeviceGetName="*first = 'G';",
        cuDeviceGetAttribute="*first = 7;",
    )
    report = doctor()
    assert report["driver"]["path"].lower() == "c:\\windows\\system32\\nvcuda.dll"
    assert [(gpu["name"], gpu["architecture"]) for gpu in report["gpus"]] == [("G", "sm_77")]
    [finding] = report["findings"]
    assert (finding["subject"], report["gpus"][0]["self_check"]) == ("library", "skipped")
    assert "built without CUDA" in finding["message"]


def test_a_damaged_driver(doctor, system_driver):
    os.truncate(system_driver(), 2000)
    [finding] = doctor(SUREFOOT_CUDA_DRIVER="")["findings"]
    assert "System32\\nvcuda.dll does not load: it is cut off" in finding["message"]
    assert doctor(SUREFOOT_CUDA_DRIVER="NUL")["findings"] == []


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [(CRASH, "crashed ("), (HANG, "did not answer within 10 s")],
    ids=["crash", "hang"],
)
def test_a_broken_driver(doctor, system_driver, fault, outcome):
    system_driver(cuInit=fault)
    [finding] = doctor("--timeout", 10)["findings"]
    assert finding["message"].startswith(f"The NVIDIA driver {outcome}")
