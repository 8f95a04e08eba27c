"""What nvcc is told, when it runs again, and that its output reaches the program unchanged."""

import hashlib
import random
import shutil

import pytest
from cmake_project import ENGINE, KERNELS, Project
from fake_toolkit import arguments_in, write_nvcc

ON = "-DSUREFOOT_CUDA=ON"


def digest_of(engine):
    sources = b"".join(path.read_bytes() for path in sorted((engine / KERNELS).iterdir()))
    return hashlib.sha256(sources).hexdigest()[:16]


def nvcc_arguments(project, *options, **variables):
    assert project.configure(ON, *options, **variables).architectures
    project.build("surefoot_fatbin")
    return arguments_in(project.fatbin.read_bytes())


@pytest.fixture
def prebuilt(project, nvcc, tmp_path):
    nvcc_arguments(project, CUDACXX=nvcc["12.9"], CUDAARCHS="61-real;120")
    shutil.copy(f"{project.fatbin}.json", tmp_path)
    return shutil.copyfile(project.fatbin, tmp_path / project.fatbin.name)


def test_without_cuda_the_fatbin_is_empty(project):
    assert project.configure().architectures is None
    assert project.embedded() == (0, "", b"")


def test_the_compiled_fatbin_is_embedded(project, nvcc):
    arguments = nvcc_arguments(project, CUDACXX=nvcc["12.9"], CUDAARCHS="75-real;86")
    assert project.embedded() == (12090, "sm_75, sm_86, PTX for sm_86", project.fatbin.read_bytes())
    assert [argument for argument in arguments if argument.startswith("-gencode")] == [
        "-gencode=arch=compute_75,code=sm_75",
        "-gencode=arch=compute_86,code=sm_86",
        "-gencode=arch=compute_86,code=compute_86",
    ]
    assert f"-DSF_SOURCES_SYMBOL=sf_sources_{digest_of(ENGINE)}" in arguments


@pytest.mark.parametrize(("release", "expected"), [("12.4", False), ("12.9", True)])
def test_compression_is_asked_of_compilers_that_have_it(project, nvcc, release, expected):
    assert ("--compress-mode=speed" in nvcc_arguments(project, CUDACXX=nvcc[release])) == expected


@pytest.mark.parametrize("strict", [False, True])
def test_warnings_as_errors(project, nvcc, strict):
    arguments = nvcc_arguments(project, f"-DSUREFOOT_WERROR={strict}", CUDACXX=nvcc["13.0"])
    assert ("--Werror=all-warnings" in arguments) == strict


def test_the_host_compiler_and_flags_are_passed_on(project, nvcc):
    arguments = nvcc_arguments(
        project, CUDACXX=nvcc["13.0"], CUDAHOSTCXX="g++-9", CUDAFLAGS="-a -b"
    )
    assert "-a -b -ccbin g++-9" in " ".join(arguments)


def test_the_projects_compiler_stands_in_for_a_refused_default(project, tmp_path):
    assert "-ccbin" in nvcc_arguments(project, CUDACXX=write_nvcc(tmp_path, "13.0", "*-ccbin*"))


def test_fast_math_is_refused(project, nvcc):
    configured = project.configure(ON, CUDACXX=nvcc["13.0"], CUDAFLAGS="--use_fast_math")
    assert "exact arithmetic" in configured.error


def test_only_a_change_compiles_the_kernels_again(environment, nvcc, tmp_path):
    engine = tmp_path / "an engine"
    for part in ("cmake", KERNELS):
        shutil.copytree(ENGINE / part, engine / part)
    project = Project(tmp_path / "build", environment, engine=engine)
    nvcc_arguments(project, CUDACXX=nvcc["13.0"])
    assert project.configure(ON, CUDACXX=nvcc["13.0"]).architectures
    assert "Compiling" not in project.build("surefoot_fatbin")

    for name in ("params.h", "added.cuh"):
        with (engine / KERNELS / name).open("a") as source:
            source.write('// A change; with [what] CMake ${might} "mangle" \\\n\n')
        project.build("surefoot_fatbin")
        assert digest_of(engine).encode() in project.fatbin.read_bytes()


@pytest.mark.parametrize("size", [100_000, 100_003])
def test_a_prebuilt_fatbin_needs_no_nvcc(project, prebuilt, size):
    contents = prebuilt.read_bytes()[:4] + random.Random(size).randbytes(size - 4)
    prebuilt.write_bytes(contents)
    assert project.configure(f"-DSUREFOOT_FATBIN={prebuilt}").architectures
    assert project.embedded() == (12090, "sm_61, sm_120, PTX for sm_120", contents)


def test_an_unfit_prebuilt_fatbin_is_refused(project, prebuilt):
    option = f"-DSUREFOOT_FATBIN={prebuilt}"
    assert "switched off" in project.configure(option, "-DGGML_CUDA=off").error

    description = prebuilt.with_suffix(".fatbin.json")
    description.write_text(description.read_text().replace(digest_of(ENGINE), "0" * 16))
    assert "built from other kernel sources" in project.configure(option).error

    prebuilt.write_bytes(b"\x7fELF")
    assert "is not a fatbin" in project.configure(option).error

    description.unlink()
    assert f"needs the file {description}" in project.configure(option).error
