"""Holds the engine's driver_api.h, and the stand-in's own declarations, against NVIDIA's cuda.h."""

import re
import subprocess
from pathlib import Path

import pytest

from support.sim_gpu import ROOT

HERE = Path(__file__).parent
DRIVER_API = (ROOT / "vendor/engine/src/backends/cuda/driver_api.h").read_text()
OLDEST_DRIVER = 12000
# CUDA 13's cuda.h picks a version of this that drivers have only from 12.8. All keep the first.
SUPERSEDED = {"cuEventElapsedTime"}

# Ours<T> is how driver_api.h spells NVIDIA's type T.
PREAMBLE = """
#include <cudaTypedefs.h>
#include <string_view>
#include <type_traits>

template <class T> struct Spelling { using Type = std::conditional_t<std::is_enum_v<T>, int, T>; };
template <class T> using Ours = typename Spelling<T>::Type;
template <class T> struct Spelling<T*> { using Type = Ours<T>*; };
template <class R, class... A> struct Spelling<R(A...)> { using Type = Ours<R>(Ours<A>...); };
#define SPELL(theirs, ours) template <> struct Spelling<theirs> { using Type = sf::cuda::ours*; };
SPELL(CUcontext, ContextObject)
SPELL(CUmodule, ModuleObject)
SPELL(CUfunction, FunctionObject)
SPELL(CUstream, StreamObject)
SPELL(CUevent, EventObject)
SPELL(CUgraph, GraphObject)
SPELL(CUgraphNode, GraphNodeObject)
SPELL(CUgraphExec, GraphExecObject)
template <class T> struct Spelling<const T> { using Type = const Ours<T>; };
using Node = CUDA_KERNEL_NODE_PARAMS_v2;
template <> struct Spelling<Node> { using Type = sf::cuda::KernelNode; };
static_assert(sizeof(Node) == sizeof(Ours<Node>));
#define FIELD(theirs, ours) static_assert(offsetof(Node, theirs) == offsetof(Ours<Node>, ours));
FIELD(func, function) FIELD(gridDimX, grid) FIELD(blockDimX, block) FIELD(kernelParams, params)
FIELD(sharedMemBytes, shared_bytes) FIELD(extra, extra) FIELD(kern, kernel) FIELD(ctx, context)
static_assert(sizeof(CUresult) == sizeof(int) && sizeof(CUdevice_attribute) == sizeof(int));
#define QUOTE(name) #name
#define SYMBOL(name) std::string_view(QUOTE(name))
using namespace sf::cuda;
"""

PREFIXES = {
    "SUCCESS": "CUDA_SUCCESS",
    "ERROR_": "CUDA_ERROR_",
    "ATTRIBUTE_": "CU_DEVICE_ATTRIBUTE_",
    "": "CU_",
}


def shouted(name):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).upper()


def constant_checks(header):
    names = re.findall(r"constexpr \w+ k(\w+) =", header)
    assert len(names) == header.count("constexpr")
    for name in names:
        ours = next(prefix for prefix in PREFIXES if shouted(name).startswith(prefix))
        yield f"k{name} == {PREFIXES[ours]}{shouted(name).removeprefix(ours)}"


def function_checks(header, typedefs):
    functions = re.findall(r"X\((cu\w+), ([^)]*)\)", header.replace("\\\n", ""))
    assert len(functions) == header.count("X(cu") > 0
    for symbol, parameters in functions:
        name = re.sub(r"_v\d+$", "", symbol)
        versions = map(int, re.findall(rf"PFN_{name}_v(\d+)\)", typedefs))
        version = max((each for each in versions if each <= OLDEST_DRIVER), default="NONE")
        if symbol not in SUPERSEDED:
            yield f'SYMBOL({name}) == "{symbol}"'
        for theirs in (f"decltype(&{symbol})", f"PFN_{name}_v{version}"):
            yield f"std::is_same_v<Ours<{theirs}>, Result (*)({parameters})>"


@pytest.fixture(scope="module")
def include_folder(nvcc):
    plan = subprocess.run([nvcc, "--dryrun", "-E", "any.cu"], capture_output=True, text=True)
    return Path(re.search(r'INCLUDES="-I([^"]+)"', plan.stderr)[1])


@pytest.fixture(scope="module")
def typedefs(include_folder):
    return (include_folder / "cudaTypedefs.h").read_text()


@pytest.fixture(scope="module")
def complaints(include_folder):
    """Gives what the compiler says against these conditions."""

    def compile_checks(header, checks):
        source = header.replace("#pragma once", "") + PREAMBLE
        source += "".join(f'static_assert({each}, R"({each})");\n' for each in checks)
        command = ["g++", "-std=c++20", "-fsyntax-only", "-w", f"-I{include_folder}", "-xc++", "-"]
        return subprocess.run(command, input=source, capture_output=True, text=True).stderr

    return compile_checks


def test_the_engines_declarations(complaints, typedefs):
    checks = [*constant_checks(DRIVER_API), *function_checks(DRIVER_API, typedefs)]
    assert complaints(DRIVER_API, checks) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "blamed"),
    [
        ("cuMemAlloc_v2, Address*, size_t", "cuMemAlloc_v2, Address*, unsigned", "cuMemAlloc_v2"),
        ("cuMemFree_v2", "cuMemFree", "SYMBOL(cuMemFree)"),
        ("kErrorNotReady = 600", "kErrorNotReady = 601", "CUDA_ERROR_NOT_READY"),
    ],
)
def test_a_wrong_declaration_would_be_noticed(complaints, typedefs, right, wrong, blamed):
    header = DRIVER_API.replace(right, wrong)
    checks = [*constant_checks(header), *function_checks(header, typedefs)]
    assert blamed in complaints(header, checks)


def test_the_stand_ins_own_declarations(complaints, typedefs):
    codes = re.findall(r"int k(\w+) = ([1-9]\d*);", (HERE / "common/codes.h").read_text())
    names = re.findall(r'\{(\d+), "(\w+)"', (HERE / "driver/errors.cpp").read_text())
    assert codes
    assert names
    checks = [
        *function_checks((HERE / "driver/api.h").read_text(), typedefs),
        *(f"CUDA_ERROR_{shouted(name)} == {code}" for name, code in codes),
        *(f"{name} == {code}" for code, name in names),
    ]
    assert complaints(DRIVER_API, checks) == ""
