"""The engine and the Windows wheel, under Wine."""

import re
import zipfile

import pytest
from distributions import ROOT, TRY_WHEEL, WINDOWS_WHEEL, built

from support.wine import compile_dll, engine_build

pytestmark = pytest.mark.full

# It has one card, on which no kernel runs, and keeps what it was asked to load.
DRIVER = r"""
#include <cstdio>
extern "C" {
int cuDriverGetVersion(int* version) { *version = 12000; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetAttribute(int* value, int which, int) { *value = which == 75 ? 8 : 6; return 0; }
int cuDeviceGetName(char* name, int size, int) { std::snprintf(name, size, CARD); return 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { *context = context; return 0; }
int cuGetErrorName(int, const char**) { return 1; }
int cuGetErrorString(int, const char**) { return 1; }
int cuModuleLoadData(void**, const char* image) {
    FILE* file = std::fopen("loaded.fatbin", "wb");
    std::fwrite(image, 1, 16 + *reinterpret_cast<const size_t*>(image + 8), file);
    std::fclose(file);
    return 209;
}
}
"""

ASK_FOR_A_GPU = """
import sys, surefoot
try:
    surefoot.Llama(sys.argv[1], device="cuda")
except surefoot.errors.DeviceError as error:
    print(ascii(str(error)))
"""


def stand_in_driver(path, card):
    header = (ROOT / "vendor/engine/src/backends/cuda/driver_api.h").read_text()
    others = [name for name in re.findall(r"X\((cu\w+)", header) if f" {name}(" not in DRIVER]
    source = DRIVER + "".join(f'extern "C" int {name}() {{ return 0; }}\n' for name in others)
    path.parent.mkdir(exist_ok=True)
    return compile_dll(source, path, f'-DCARD="{card}"')


@pytest.fixture
def windows(wine, windows_python):
    def run(*arguments, **options):
        done = wine.run(windows_python, *arguments, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_engines_own_tests(wine):
    done = wine.run(engine_build() / "tests" / "engine_tests.exe")
    assert done.returncode == 0, done.stdout
    assert re.search(r"\d+ passed, 0 failed", done.stdout)


def test_it_generates_from_awkward_folders_with_a_stale_cuda_path(windows, real_model):
    stale = {"CUDA_PATH": r"C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v9.9"}
    assert windows(TRY_WHEEL, real_model, env=stale).startswith("Paris.\ncpu avx")


def test_a_path_of_more_than_260_characters(windows, tiny_path, tmp_path):
    (folder := tmp_path / ("a" * 150) / ("b" * 150)).mkdir(parents=True)
    (folder / "tiny.gguf").write_bytes(tiny_path.read_bytes())
    source = "import sys, surefoot; print(surefoot.Llama(sys.argv[1]).n_ctx())"
    assert windows("-c", source, folder / "tiny.gguf") == "512\n"


def test_logits_are_the_same_for_any_threads_and_batches(windows, tiny_path):
    source = """
import os, sys, surefoot
for os.environ["SUREFOOT_CPU"] in ("", "generic"):
    results = set()
    for threads, batch in ((1, 512), (3, 7), (8, 1)):
        llm = surefoot.Llama(sys.argv[1], n_threads=threads, n_batch=batch, logits_all=True)
        llm.eval([token % 256 for token in range(300)])
        results.add(llm.scores.tobytes())
    print(llm.placement[0].kernels == "generic", len(results))
"""
    assert windows("-c", source, tiny_path) == "False 1\nTrue 1\n"


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)"])
def test_the_process_ends_while_workers_are_busy(windows, tiny_path, ending):
    source = f"""
import os, sys, threading, surefoot
idle, busy = (surefoot.Llama(sys.argv[1], n_threads=4) for _ in range(2))
started = threading.Event()
def generate():
    while True:
        for _ in busy("Hello", max_tokens=100, stream=True):
            started.set()
threading.Thread(target=generate, daemon=True).start()
started.wait()
print("ending", flush=True)
{ending}
"""
    assert windows("-c", source, tiny_path, timeout=300) == "ending\n"


def test_the_driver_comes_from_system32_alone(wine, windows, windows_python, tiny_path, tmp_path):
    planted = stand_in_driver(tmp_path / "nvcuda.dll", "Planted card").read_bytes()
    [package] = windows_python.parents[1].glob("Lib/site-packages/surefoot/native")
    (tmp_path / "bin").mkdir()
    copies = [folder / "nvcuda.dll" for folder in (tmp_path / "bin", package)]
    places = {"cwd": tmp_path, "env": {"WINEPATH": tmp_path / "bin", "CUDA_PATH": tmp_path}}
    try:
        for copy in copies:
            copy.write_bytes(planted)
        message = windows("-c", ASK_FOR_A_GPU, tiny_path, **places)
        assert re.search(r"no NVIDIA driver was found.*nvcuda\.dll", message)

        stand_in_driver(wine.system32 / "nvcuda.dll", "Installed card")
        assert "Installed card, sm_86" in windows("-c", ASK_FOR_A_GPU, tiny_path, **places)
    finally:
        for copy in (*copies, wine.system32 / "nvcuda.dll"):
            copy.unlink(missing_ok=True)

    fatbin = (tmp_path / "loaded.fatbin").read_bytes()
    assert fatbin.startswith(bytes.fromhex("50ed55ba"))
    with zipfile.ZipFile(built(WINDOWS_WHEEL)) as archive:
        assert fatbin in archive.read("surefoot/native/surefoot.dll")
