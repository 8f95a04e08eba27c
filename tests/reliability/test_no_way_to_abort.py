"""The engine has no path of its own that ends the process. test_abi.py checks its exports."""

import re
import subprocess
import sys

import pytest

from support.shared_data import REPOSITORY
from support.small_libraries import compile_library
from surefoot.native import abi, library

ENGINE = REPOSITORY / "vendor/engine/src"

FATAL_IMPORT = re.compile(
    r"abort|_?exit|_Exit|quick_exit|pthread_(exit|kill|cancel)|raise|kill|tgkill|v?errx?|error"
    r"|.*assert.*|.*terminate.*|.*verbose_abort.*|.*unexpected.*|__cxa_(pure|deleted)_virtual"
    r"|__stack_chk_fail"
)
# The compiler or the C++ library's headers put these in. No source names one.
NOT_OUR_OWN = {
    # For a thread that is destroyed unjoined, which ThreadPool never allows, and for an exception
    # that leaves a noexcept function, which the engine's allocation tests look for.
    "std::terminate()",
    "__cxa_call_terminate",
    # It fills the tables of abstract classes, none of which calls itself while being built.
    "__cxa_pure_virtual",
    # Some systems' compilers always guard the stack. It is called once memory is corrupt.
    "__stack_chk_fail",
}
# This one hands back a SIGBUS that was sent to the host. test_bus_errors.py checks that it arrives.
HANDING_BACK = (ENGINE / "platform/posix/mapping_faults.cpp", "raise(")
FATAL_CALL = re.compile(
    r"\b(?:abort|_?exit|_Exit|quick_exit|assert|terminate|raise|kill|unreachable|__debugbreak"
    r"|__fastfail|__trap|__builtin_(?:trap|abort|unreachable)|(?:Exit|Terminate)(?:Process|Thread)"
    r"|FatalAppExit\w?|RaiseFailFastException)\s*\(|<(?:cassert|assert\.h)>"
)

reads_elf = pytest.mark.skipif(sys.platform != "linux", reason="It reads an ELF file")


def fatal_imports(path):
    command = ["nm", "--dynamic", "--undefined-only", "--demangle", path]
    names = re.findall(r"^ +\w ([^@\n]+)", subprocess.check_output(command, text=True), re.M)
    assert names
    return {name for name in names if FATAL_IMPORT.fullmatch(name)}


def code_of(path):
    return re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", path.read_text(encoding="utf-8"))


@reads_elf
def test_the_library_imports_nothing_that_ends_a_process():
    assert fatal_imports(library.find_library()) <= NOT_OUR_OWN | {"raise"}


@reads_elf
def test_such_imports_would_be_seen(tmp_path):
    source = """
        #include <assert.h>
        #include <stdlib.h>
        void f(int x) { assert(x); if (x == 1) abort(); exit(x); }
    """
    found = fatal_imports(compile_library(tmp_path / "libfatal.so", source))
    assert found - NOT_OUR_OWN == {"__assert_fail", "abort", "exit"}


def test_no_source_ends_a_process():
    """This covers the other systems' files, and the GPU's kernels."""
    sources = [path for path in ENGINE.rglob("*") if path.suffix in (".cpp", ".h", ".cu", ".cuh")]
    assert len(sources) > 100
    calls = [(path, call) for path in sources for call in FATAL_CALL.findall(code_of(path))]
    assert calls == [HANDING_BACK]


def test_every_function_that_can_fail_catches_from_its_first_statement():
    code = "".join(map(code_of, ENGINE.glob("api/*.cpp")))
    guarded = re.findall(r"^sf_status (sf_\w+)\([^{]*\{\s*return (?:guard|with_\w+)\(", code, re.M)
    can_fail = {name for name, types in abi.PROTOTYPES.items() if types[0] is abi.StatusCode}
    assert set(guarded) == can_fail
