"""mma.sync and ldmatrix, simulated and real, agree with NVIDIA's CUTLASS."""

import importlib.util
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from probe_images import BACKEND
from raw_driver import probe

WARP = (32, 1, 1)
ORACLES = Path(__file__).parent / "cutlass"
PRODUCTS = [
    "mma_s8_m8n8k16",
    "mma_s8_m16n8k16",
    "mma_s8_m16n8k32",
    "mma_f16_m16n8k8",
    "mma_f16_m16n8k16",
]
LOADS = ["load_matrices", "load_matrices_transposed"]


@pytest.fixture(scope="module")
def compile_with_cutlass(nvcc, tmp_path_factory):
    package = importlib.util.find_spec("cutlass_library") or pytest.skip("needs nvidia-cutlass")
    headers = Path(package.origin).parent / "source" / "include"

    def compile_file(name, *flags):
        output = tmp_path_factory.mktemp("cutlass") / "output"
        command = [nvcc, "-std=c++17", f"-I{headers}", f"-I{BACKEND}", *flags, ORACLES / name]
        subprocess.run([*command, "-o", output], check=True)
        return output

    return compile_file


@pytest.fixture(scope="module")
def layouts(compile_with_cutlass):
    """By instruction and operand, the places of each lane's items."""
    program = compile_with_cutlass("print_layouts.cpp", "--cudart=none")
    lines = [line.split() for line in subprocess.check_output([program], text=True).splitlines()]
    return {(name, part): np.array(rest, int).reshape(32, -1) for name, part, *rest in lines}


def in_registers(matrix, layout, words):
    """Each lane's items of the matrix, padded to so many words."""
    held = np.ascontiguousarray(matrix.flatten("F")[layout]).view(np.uint32)
    return np.pad(held, [(0, 0), (0, words - held.shape[1])])


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_have_cutlass_layouts(either_gpu, layouts, name):
    m, n, k = map(int, re.search(r"m(\d+)n(\d+)k(\d+)", name).groups())
    item, total = (np.int8, np.int32) if "s8" in name else (np.float16, np.float32)
    random = np.random.default_rng(0)
    a, b = (random.integers(-128, 128, (rows, k)).astype(item) for rows in (m, n))
    # Integer sums go beyond what a float holds exactly.
    limit = 2**30 if total is np.int32 else 2**20
    sums = random.integers(-limit, limit, (m, n)).astype(total)

    operands = [in_registers(a, layouts[name, "a"], 4), in_registers(b, layouts[name, "b"], 2)]
    out = either_gpu.upload(in_registers(sums, layouts[name, "sums"], 4))
    assert either_gpu.run(name, probe(out, either_gpu.upload(np.hstack(operands))), block=WARP) == 0
    expected = in_registers(sums + a.astype(total) @ b.astype(total).T, layouts[name, "sums"], 4)
    assert (either_gpu.download(out, 128, np.uint32).reshape(32, 4) == expected).all()


@pytest.mark.parametrize("name", LOADS)
def test_matrix_loads_have_cutlass_layouts(either_gpu, layouts, name):
    rows = np.random.default_rng(0).integers(0, 256, (256, 16), np.uint8)
    out = either_gpu.allocate(512)
    assert either_gpu.run(name, probe(out, either_gpu.upload(rows), 3 * 16), block=WARP) == 0
    bits = np.empty(32 * 128, np.uint8)
    bits[layouts[name, "source"]] = np.unpackbits(rows[: 3 * 32 : 3], axis=1, bitorder="little")
    held = np.unpackbits(either_gpu.download(out, 512, np.uint8), bitorder="little")
    assert (held.reshape(32, 128) == bits[layouts[name, "target"]]).all()


def test_the_engine_gives_each_instruction_the_operands_that_cutlass_does(compile_with_cutlass):
    cubin = compile_with_cutlass("instructions.cu", "-cubin", "-arch=sm_80")

    def machine_code(kernel):
        dump = subprocess.run(["readelf", "-x", f".text.{kernel}", cubin], capture_output=True)
        return re.findall(rb"0x[0-9a-f]{8} .*", dump.stdout)

    ours = {name: machine_code(f"our_{name}") for name in PRODUCTS + LOADS}
    assert len({tuple(code) for code in ours.values()}) == len(ours)
    assert [name for name, code in ours.items() if code != machine_code(f"cutlass_{name}")] == []


def test_every_product_and_load_of_the_engine_is_compared():
    source = (BACKEND / "kernels" / "ptx.cuh").read_text()
    assert set(re.findall(r"SF_INSTRUCTION ((?:mma|load)_\w+)", source)) == {*PRODUCTS, *LOADS}


@pytest.mark.parametrize(
    ("kernel", "stride", "threads", "code", "phrase"),
    [
        ("load_matrices", 24, 32, 716, "multiple of 16"),
        ("load_matrices", 144, 32, 700, "of a shared variable of 4096 bytes"),
        ("load_matrices_from_global", 0, 32, 700, "which is not shared memory"),
        ("load_matrices_too_soon", 16, 32, 719, "race in shared memory"),
        ("load_matrices", 0, 31, 719, "ldmatrix needs the whole warp"),
        ("mma_s8_m16n8k32", 0, 31, 719, "mma.sync needs the whole warp"),
    ],
)
def test_mistakes(gpu, fails, kernel, stride, threads, code, phrase):
    out, source = (gpu.upload(np.zeros(1024, np.float32)) for _ in range(2))
    fails(gpu.run(kernel, probe(out, source, stride), block=(threads, 1, 1)), code, phrase)
