"""When the build includes CUDA, and that it is never left out in silence."""

import pytest
from cmake_project import CUDA_13_WITHOUT_A_CARD, ROOT, Project
from fake_toolkit import write_nvcc

SPELLINGS = ["SUREFOOT_CUDA", "GGML_CUDA", "LLAMA_CUDA", "LLAMA_CUBLAS", "GGML_CUBLAS"]


@pytest.fixture(scope="module")
def whole_project(tmp_path_factory, environment):
    return Project(tmp_path_factory.mktemp("whole"), environment, source=ROOT)


@pytest.mark.parametrize("value", ["on", "ON"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_asks_for_cuda(whole_project, nvcc, spelling, value):
    configured = whole_project.configure(f"-D{spelling}={value}", CUDACXX=nvcc["13.0"])
    assert configured.architectures == CUDA_13_WITHOUT_A_CARD
    assert not configured.warned


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_switches_cuda_off(project, nvcc, machine, spelling):
    configured = project.configure(f"-D{spelling}=off", CUDACXX=nvcc["13.0"], **machine("13.0", 86))
    assert configured.architectures is None
    assert not configured.warned


def test_on_wins_over_another_spelling_that_is_off(project, nvcc):
    options = ["-DSUREFOOT_CUDA=OFF", "-DGGML_CUDA=on", "-DLLAMA_CUBLAS=off"]
    assert project.configure(*options, CUDACXX=nvcc["13.0"]).architectures == CUDA_13_WITHOUT_A_CARD


def test_unasked_a_driver_and_nvcc_give_cuda(project, nvcc, machine):
    configured = project.configure(CUDACXX=nvcc["13.0"], **machine("13.0", 86))
    assert configured.architectures == "sm_86, PTX for sm_86"
    assert not configured.warned


def test_unasked_nvcc_alone_gives_the_cpu(project, nvcc):
    configured = project.configure(CUDACXX=nvcc["13.0"])
    assert configured.architectures is None
    assert not configured.warned


def test_the_toolkits_stub_is_no_driver(project, nvcc, machine):
    configured = project.configure(CUDACXX=nvcc["13.0"], **machine("13.0", state="stub"))
    assert configured.architectures is None


OBSTACLES = [
    (None, ("13.0", 86), "nvcc was not found"),
    ("11.8", ("12.4", 86), "is CUDA 11.8, and the kernels need CUDA 12 or later"),
    ("13.0", ("13.0", 70, 86), "sm_70 card. Install CUDA 12.9's toolkit"),
    ("13.0", ("12.4", 86), "supports CUDA 12.4. Install CUDA 12.9's toolkit"),
    ("12.9", ("11.4", 86), "Update the driver to 525 or later"),
    ("12.9", ("12.9", 52), "the card is sm_52, and the kernels need sm_61 or later"),
]


@pytest.mark.parametrize(("release", "hardware", "reason"), OBSTACLES)
def test_an_obstacle_is_an_error_when_asked_and_a_warning_when_not(
    project, nvcc, machine, release, hardware, reason
):
    variables = {"CUDACXX": nvcc.get(release, ""), **machine(*hardware)}
    assert reason in project.configure("-DGGML_CUDA=on", **variables).error

    unasked = project.configure(**variables)
    assert unasked.architectures is None
    assert "BUILDING FOR THE CPU ONLY" in unasked.log
    assert reason in unasked.log


def test_a_refused_host_compiler_is_found_before_building(project, machine, tmp_path):
    variables = {"CUDACXX": write_nvcc(tmp_path, "13.0", "never"), **machine("13.0", 86)}
    error = project.configure("-DGGML_CUDA=on", **variables).error
    assert "CUDAHOSTCXX" in error
    assert "unsupported GNU version" in error
    assert project.configure(**variables).architectures is None


@pytest.mark.parametrize(
    "backend", ["GGML_METAL", "LLAMA_METAL", "GGML_HIP", "GGML_VULKAN", "GGML_SYCL", "GGML_RPC"]
)
def test_other_backends_are_refused(whole_project, backend):
    assert f"{backend} is on" in whole_project.configure(f"-D{backend}=on").error


def test_tuning_options_are_accepted(whole_project):
    names = "GGML_NATIVE GGML_BLAS LLAMA_OPENBLAS GGML_OPENMP GGML_AVX GGML_FMA GGML_CUDA_FORCE_MMQ"
    options = [f"-D{name}=ON" for name in names.split()]
    configured = whole_project.configure(
        *options, "-DGGML_BLAS_VENDOR=OpenBLAS", "-DLLAMA_CURL=OFF", "-DGGML_METAL=off"
    )
    assert configured.architectures is None
    assert not configured.warned
