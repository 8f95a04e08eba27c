"""What nvcc makes of the kernels: the part of their speed that can be checked without a card.

The compilers are the nvcc on PATH and a CUDA 12 one named by SUREFOOT_NVCC_12. Instructions are
read from the machine code if cuobjdump and nvdisasm are beside the latter, else from the PTX.
"""

import os
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cmake_project import ENGINE, KERNELS, Project
from compiled_kernels import architectures_of, compile_module

COMPILERS = {"PATH": shutil.which("nvcc"), "SUREFOOT_NVCC_12": os.environ.get("SUREFOOT_NVCC_12")}
# Not sm_62, the Jetson TX2, which has no dp4a instruction to look for.
EVERY = {
    "PATH": [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120],
    "SUREFOOT_NVCC_12": [61, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120],
}
USUAL = {"PATH": [90], "SUREFOOT_NVCC_12": [61]}  # With tensor cores, and without.
TARGETS = [
    pytest.param(
        (source, number),
        id=f"{source}-sm_{number}",
        marks=() if number in USUAL[source] else pytest.mark.full,
    )
    for source, numbers in EVERY.items()
    for number in numbers
]

MATVEC = ["matvec_one", "matvec_several"]
TENSOR = ["matmul_tensor", *(f"attend_tiles_{size}" for size in (64, 128, 256, 512))]


def disassembler_for(architecture):
    nvcc = COMPILERS["SUREFOOT_NVCC_12"]
    if not nvcc or architecture not in architectures_of(nvcc):
        return None
    cuobjdump = Path(nvcc).with_name("cuobjdump")
    return cuobjdump if cuobjdump.exists() and cuobjdump.with_name("nvdisasm").exists() else None


def declared_kernels(group):
    header = (ENGINE / KERNELS / "params.h").read_text().replace("\\\n", "")
    return set(
        re.findall(r"X\((\w+),", re.search(rf"#define SF_CUDA_{group}_KERNELS.*", header)[0])
    )


def matching(module, kernel, pattern):
    return {opcode for opcode in module.kernels[kernel].opcodes if re.match(pattern, opcode)}


def compile_target(environment, source, architecture):
    nvcc = COMPILERS[source]
    if not nvcc:
        pytest.skip(f"{source} gives no nvcc")
    if architecture not in architectures_of(nvcc):
        pytest.skip(f"{nvcc} lacks sm_{architecture}")
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), environment)
        return compile_module(project, nvcc, architecture, disassembler_for(architecture))


@pytest.fixture(scope="module")
def compilations(request, environment):
    """Starts those of all the selected tests together, since each takes a core half a minute."""
    selected = dict.fromkeys(
        item.callspec.params["module"]
        for item in request.session.items
        if item.path == request.path
    )
    pool = ThreadPoolExecutor(os.cpu_count())
    yield {target: pool.submit(compile_target, environment, *target) for target in selected}
    pool.shutdown(cancel_futures=True)


@pytest.fixture(scope="module", params=TARGETS)
def module(request, compilations):
    return compilations[request.param].result()


def test_the_kernels_are_those_that_the_host_expects(module):
    expected = declared_kernels("COMMON")
    if module.architecture >= 70:
        expected |= declared_kernels("TENSOR")
    if module.architecture >= 75:
        expected |= declared_kernels("MMA")
    assert set(module.kernels) == expected


def test_no_kernel_spills_or_has_a_stack_frame(module):
    nothing = {"stack frame": 0, "spill stores": 0, "spill loads": 0}
    usage = {name: kernel.local_memory for name, kernel in module.kernels.items()}
    offenders = {name: sizes for name, sizes in usage.items() if sizes != nothing}
    assert not offenders, offenders


@pytest.mark.parametrize("kernel", MATVEC)
def test_weights_are_loaded_128_bits_at_a_time(module, kernel):
    # The rest are scales, and the lowest bits of 5- and 6-bit codes.
    sizes = module.loads_from(kernel, "weights.cuh")
    assert 16 * sizes.count(16) > 2 / 3 * sum(sizes)
    assert matching(module, kernel, r"LDG\S*\.128|ld\.global\S*\.v4\.[a-z]32")


def test_generation_keeps_several_runs_in_flight(module):
    """A branch between loading and using a run would make each wait for memory in turn."""
    opcodes = "\n".join(module.kernels["matvec_one"].opcodes)
    loops = [part for part in re.split(r"BRA|bra", opcodes) if re.search(r"IDP\.4A|dp4a", part)]
    assert loops
    for loop in loops:
        # Four runs of eight, and of four more where half a run has an offset of its own.
        assert len(re.findall(r"IDP\.4A|dp4a", loop)) in (4 * 8, 4 * 12)


@pytest.mark.parametrize("shape", ["64x4", "64x8", "128x4", "128x8", "256x4", "256x8", "512x4"])
def test_attention_requests_many_keys_and_values_before_using_any(module, shape):
    if not disassembler_for(module.architecture):
        pytest.skip("The keys' loads are behind branches until the assembler predicates them")
    opcodes = "\n".join(module.kernels[f"attend_rows_{shape}"].opcodes)
    loads = [len(re.findall(r"LDG\S*\.128", part)) for part in re.split(r"BRA|FFMA", opcodes)]
    assert loads.count(8 if shape.startswith("64") else 16) == 2  # Keys, and values.


@pytest.mark.parametrize("kernel", [*MATVEC, "matmul_dp4a"])
def test_integer_products_use_dp4a(module, kernel):
    assert matching(module, kernel, r"IDP\.4A|dp4a")


@pytest.mark.parametrize("kernel", TENSOR)
def test_tensor_cores_are_used_wherever_they_exist(module, kernel):
    if module.architecture < 70:
        assert kernel not in module.kernels
    else:
        assert matching(module, kernel, r"[HI]MMA|wmma\.mma|mma\.sync")


@pytest.mark.parametrize("kernel", [f"matmul_mma_{tokens}" for tokens in (16, 32, 64)])
def test_quantized_prompts_use_integer_tensor_cores_and_asynchronous_copies(module, kernel):
    if module.architecture < 75:
        assert kernel not in module.kernels
        return
    assert matching(module, kernel, r"IMMA|mma\.sync\S*\.s8")
    assert bool(matching(module, kernel, r"LDGSTS|cp\.async")) == (module.architecture >= 80)
    assert module.kernels[kernel].registers <= 128


@pytest.mark.parametrize("size", [64, 128, 256])
def test_prompt_attention_keeps_its_scores_in_registers(module, size):
    kernel = f"attend_mma_{size}"
    if module.architecture < 75:
        assert kernel not in module.kernels
        return
    assert matching(module, kernel, r"HMMA|mma\.sync\S*\.f16")
    assert matching(module, kernel, r"LDSM|ldmatrix")
    assert bool(matching(module, kernel, r"LDGSTS|cp\.async")) == (module.architecture >= 80)
    # Only whole chunks of queries, keys and values are ever stored.
    assert not matching(module, kernel, r"STS(?!\S*\.128)|st\.shared(?!\.v4)")
    # Turing has shared memory for only one block, which may as well have all the registers.
    if size <= 128 and module.architecture >= 80:
        assert module.kernels[kernel].registers <= 128


def test_no_float_atomics_make_results_depend_on_timing(module):
    # In the PTX, because older cards turn some of them into loops of integer atomics.
    for name, kernel in module.kernels.items():
        atomics = re.findall(r"\b(?:atom|red)\.\S+", kernel.ptx)
        assert not [atomic for atomic in atomics if re.search(r"\.(b?f\d\d|cas)", atomic)], name
