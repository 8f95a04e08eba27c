"""Which library the engine takes for NVIDIA's driver, on machines laid out in different ways."""

import os
import shutil
import subprocess
import sys

import pytest

from support.fake_drivers import DEBIAN, KUBERNETES, LINKER, STUB, WSL, fake_driver, redirector
from surefoot.native import library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It lays out Linux machines")

# Without importing the package, which would take most of the time.
_PRINT_DRIVER = """
import ctypes, sys
info = ctypes.create_string_buffer(8192)
assert ctypes.CDLL(sys.argv[1]).sf_driver_get_info(info) == 0
print(info.value.decode())
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    return {
        "driver": fake_driver(folder / "driver.so"),
        "stub": fake_driver(folder / "stub.so", **STUB),
        "redirect": redirector(folder / "redirect.so"),
    }


def driver_found(**variables):
    command = [sys.executable, "-S", "-c", _PRINT_DRIVER, library.find_library()]
    variables = os.environ | {"SUREFOOT_CUDA_DRIVER": ""} | variables
    return subprocess.check_output(command, env=variables, text=True).strip()


@pytest.mark.parametrize(
    ("machine", "chosen"),
    [
        pytest.param({}, None, id="none"),
        pytest.param({LINKER: "driver", KUBERNETES: "driver"}, LINKER, id="plain"),
        pytest.param({WSL: "driver", LINKER: "driver"}, WSL, id="WSL2 with a Linux driver"),
        pytest.param({KUBERNETES: "driver"}, KUBERNETES, id="Kubernetes"),
        pytest.param({"run/opengl-driver/lib": "driver"}, "run/opengl-driver/lib", id="NixOS"),
        pytest.param({LINKER: "stub", DEBIAN: "driver"}, DEBIAN, id="a stub hides Docker's"),
        pytest.param({LINKER: "stub", "usr/lib64": "driver"}, "usr/lib64", id="or Fedora's"),
        pytest.param({LINKER: "stub", DEBIAN: "stub"}, LINKER, id="only stubs"),
    ],
)
def test_the_choice(built, tmp_path, machine, chosen):
    for folder, kind in machine.items():
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(built[kind], tmp_path / folder / "libcuda.so.1")
    # The name that toolkits link with is never the driver.
    (tmp_path / LINKER).mkdir(exist_ok=True)
    shutil.copy(built["driver"], tmp_path / LINKER / "libcuda.so")
    found = driver_found(LD_PRELOAD=str(built["redirect"]), ROOT=str(tmp_path))
    assert found == (str(tmp_path / chosen / "libcuda.so.1") if chosen else "")


@pytest.mark.parametrize("damage", ["none there", "empty", "a dangling link"])
def test_a_driver_that_does_not_load_is_not_skipped_in_silence(built, tmp_path, tiny_path, damage):
    (path := tmp_path / DEBIAN / "libcuda.so.1").parent.mkdir(parents=True)
    if damage == "empty":
        path.touch()
    elif damage == "a dangling link":
        path.symlink_to("libcuda.so.550.54")
    machine = {"LD_PRELOAD": str(built["redirect"]), "ROOT": str(tmp_path)}
    finished = subprocess.run(
        [sys.executable, "-c", "import sys, surefoot; surefoot.Llama(sys.argv[1])", tiny_path],
        env=os.environ | machine | {"SUREFOOT_CUDA_DRIVER": "", "CUDA_VISIBLE_DEVICES": "0"},
        capture_output=True,
        text=True,
        check=True,
    )
    causes = (f"driver /{DEBIAN}/libcuda.so.1 does not load (", "built without CUDA")
    assert any(cause in finished.stderr for cause in causes) == (damage != "none there")


@pytest.mark.skipif(os.path.exists(f"/{WSL}"), reason="WSL2's driver comes first")
def test_the_dynamic_linker_is_asked_and_a_toolkit_is_not(built, tmp_path):
    for folder in ("mounted here", "cuda/lib64", "cuda/lib64/stubs"):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(built["driver"], tmp_path / folder / "libcuda.so.1")
    search = f"{tmp_path}/mounted here:{os.environ.get('LD_LIBRARY_PATH', '')}"
    toolkit = dict.fromkeys(("CUDA_PATH", "CUDA_HOME"), str(tmp_path / "cuda"))
    assert (
        driver_found(LD_LIBRARY_PATH=search, **toolkit) == f"{tmp_path}/mounted here/libcuda.so.1"
    )
    assert not driver_found(**toolkit).startswith(str(tmp_path))


def test_the_variable_is_obeyed_even_if_it_names_a_stub(built):
    assert driver_found(SUREFOOT_CUDA_DRIVER=str(built["stub"])) == str(built["stub"])
