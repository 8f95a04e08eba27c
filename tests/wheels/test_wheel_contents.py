"""What the wheels hold, and that scripts/check_wheel.py refuses what they must not."""

import re
import subprocess
import zipfile

import pytest
from distributions import ARM_WHEEL, LINUX_WHEEL, ROOT, WINDOWS_WHEEL, built, tool

from support.wine import COMPILER

pytestmark = pytest.mark.full

ENGINE_SOURCE = 'extern "C" int sf_abi_version() { return 1; }\n'
THROWS = 'extern "C" void sf_throw() { throw 1; }'
NEW_GLIBC = '#include <unistd.h>\nextern "C" int sf_thread() { return gettid(); }'


@pytest.mark.parametrize("wheel", [LINUX_WHEEL, ARM_WHEEL, WINDOWS_WHEEL])
def test_a_wheel_holds_the_package_and_one_library(wheel):
    package = ROOT / "src"
    files = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    sources = {path.relative_to(package).as_posix() for path in files}
    with zipfile.ZipFile(built(wheel)) as archive:
        held = {name for name in archive.namelist() if not re.search(r"\.dist-info/|/$", name)}
    assert sources - held == set()
    assert held - sources in ({"surefoot/native/libsurefoot.so"}, {"surefoot/native/surefoot.dll"})


def test_the_dll_never_assumes_that_its_stack_suits_avx(tmp_path):
    with zipfile.ZipFile(built(WINDOWS_WHEEL)) as archive:
        library = archive.extract("surefoot/native/surefoot.dll", tmp_path)
    code = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-d", library], text=True)
    assert re.search(r"vmovdqu .*ymm.*\(%rsp\)", code)
    assert not re.search(r"vmov(aps|apd|dqa)\w* .*(ymm.*\(|\).*ymm)", code)


@pytest.mark.parametrize(
    ("platform", "source", "flags", "problem"),
    [
        ("manylinux_2_17_x86_64", "", [], None),
        ("manylinux_2_17_x86_64", THROWS, [], "needs libstdc++.so.6"),
        ("manylinux_2_17_x86_64", NEW_GLIBC, [], "auditwheel disagrees"),
        ("manylinux_2_17_aarch64", "", [], "auditwheel disagrees"),
        ("manylinux_2_17_x86_64", "int other;", [], "exports other"),
        ("manylinux_2_17_x86_64", "", ["-Wl,-rpath,/home"], "looks for libraries in /home"),
        ("manylinux_2_17_x86_64", "", ["-Wl,-z,execstack"], "executable stack"),
        ("win_amd64", "", [], None),
        ("win_amd64", THROWS, [], "needs libstdc++-6.dll"),
    ],
)
def test_the_checker(tmp_path, platform, source, flags, problem):
    is_windows = platform.startswith("win")
    library = tmp_path / ("surefoot.dll" if is_windows else "libsurefoot.so")
    compiler = [COMPILER] if is_windows else ["c++", "-Wl,--as-needed"]
    command = [*compiler, "-shared", "-fPIC", "-xc++", "-", "-o", library, *flags]
    subprocess.run(command, input=ENGINE_SOURCE + source, text=True, check=True)
    wheel = tmp_path / f"surefoot-1-py3-none-{platform}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(library, f"surefoot/native/{library.name}")
        archive.writestr("surefoot-1.dist-info/RECORD", f"surefoot/native/{library.name},,\n")

    def check(*options):
        script = [tool("packaging") / "bin" / "python", ROOT / "scripts" / "check_wheel.py"]
        return subprocess.run([*script, wheel, *options], capture_output=True, text=True)

    checked = check()
    assert checked.returncode == (1 if problem else 0), checked.stderr
    assert (problem or "") in checked.stderr
    if not problem:
        assert "does not hold" in check("--kernels", __file__).stderr
