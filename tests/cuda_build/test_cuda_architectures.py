"""Which cards the build compiles for, and how it learns of them."""

import os

import pytest
from cmake_project import CUDA_13_WITHOUT_A_CARD, ROOT

ON = "-DSUREFOOT_CUDA=ON"


def for_architectures(value):
    return ON, f"-DCMAKE_CUDA_ARCHITECTURES={value}"


@pytest.mark.parametrize(
    ("release", "value", "expected"),
    [
        ("13.0", "86", "sm_86, PTX for sm_86"),
        ("13.0", "120-real;75-real;90-virtual;75-real", "sm_75, sm_120, PTX for sm_90"),
        ("13.0", "75-real,120a-real", "sm_75, sm_120"),
        ("13.0", "all-major", "sm_75, sm_80, sm_90, sm_100, sm_110, sm_120, PTX for sm_120"),
        ("12.9", "all-major", "sm_61, sm_70, sm_80, sm_90, sm_100, sm_120, PTX for sm_120"),
        (
            "12.4",
            "all",
            "sm_61, sm_62, sm_70, sm_72, sm_75, sm_80, sm_86, sm_87, sm_89, sm_90, PTX for sm_90",
        ),
        ("12.9", "", "sm_61, sm_70, sm_75, sm_80, sm_90, sm_100, sm_120, PTX for sm_120"),
    ],
)
def test_named_architectures(project, nvcc, release, value, expected):
    configured = project.configure(*for_architectures(value), CUDACXX=nvcc[release])
    assert configured.architectures == expected


def test_cudaarchs_yields_to_the_option(project, nvcc):
    variables = {"CUDACXX": nvcc["13.0"], "CUDAARCHS": "80-real;89-real"}
    assert project.configure(ON, **variables).architectures == "sm_80, sm_89"
    assert project.configure(*for_architectures("90-real"), **variables).architectures == "sm_90"


@pytest.mark.parametrize(
    ("release", "value", "reason"),
    [
        ("12.9", "86;60", "sm_60 is too old"),
        ("13.0", "70", "this nvcc lacks sm_70. It has 75, 80,"),
        ("12.4", "120-virtual", "this nvcc lacks sm_120"),
        ("13.0", "8.6", "8.6 in CMAKE_CUDA_ARCHITECTURES is not an architecture"),
        ("13.0", "native", "no card was found"),
    ],
)
def test_impossible_architectures(project, nvcc, release, value, reason):
    assert reason in project.configure(*for_architectures(value), CUDACXX=nvcc[release]).error


@pytest.mark.parametrize("value", ["", "native"])
@pytest.mark.parametrize(
    ("release", "hardware", "expected"),
    [
        ("12.9", ("12.4", 120, 61, 86, 86), "sm_61, sm_86, sm_120, PTX for sm_120"),
        ("13.0", ("13.0", 52, 89), "sm_89, PTX for sm_89"),
        ("12.4", ("13.0", 120), "PTX for sm_90"),
    ],
    ids=["mixed cards", "beside an unusable card", "card newer than nvcc"],
)
def test_detected_cards(project, nvcc, machine, value, release, hardware, expected):
    configured = project.configure(
        *for_architectures(value), CUDACXX=nvcc[release], **machine(*hardware)
    )
    assert configured.architectures == expected
    assert not configured.warned


def test_without_a_card_a_driver_too_old_for_ptx_gets_machine_code(project, nvcc, machine):
    configured = project.configure(ON, CUDACXX=nvcc["12.9"], **machine("12.4"))
    assert configured.architectures.startswith("sm_61, sm_70, sm_75, sm_80, sm_90,")


@pytest.mark.parametrize(
    ("release", "value", "driver", "warning"),
    [
        ("12.9", "80-real", "12.4", None),
        ("12.9", "75-virtual", "12.9", None),
        ("12.9", "75", "12.4", "too old for PTX from CUDA 12.9"),
        ("12.9", "75-real;89", "12.9", "its card needs 86"),
        ("13.0", "86", "12.4", "needs a driver for CUDA 13"),
    ],
)
def test_building_for_another_machine_warns(
    project, nvcc, machine, release, value, driver, warning
):
    configured = project.configure(
        *for_architectures(value), CUDACXX=nvcc[release], **machine(driver, 86)
    )
    assert configured.architectures
    assert warning in configured.log if warning else not configured.warned


@pytest.mark.parametrize("state", ["hangs", "crashes"])
def test_a_broken_driver_does_not_stop_the_build(project, nvcc, machine, state):
    configured = project.configure(
        "-DSUREFOOT_PROBE_SECONDS=1", CUDACXX=nvcc["13.0"], **machine("13.0", 86, state=state)
    )
    assert configured.architectures == CUDA_13_WITHOUT_A_CARD
    assert "The NVIDIA driver did not answer" in configured.log


def test_the_driver_is_found_on_the_library_path(project, nvcc, machine):
    variables = machine("13.0", 89)
    variables["LD_LIBRARY_PATH"] = variables["SUREFOOT_CUDA_DRIVER"].parent
    variables["SUREFOOT_CUDA_DRIVER"] = ""
    configured = project.configure(CUDACXX=nvcc["13.0"], **variables)
    assert configured.architectures == "sm_89, PTX for sm_89"


@pytest.mark.full
def test_the_simulated_machine_is_detected(project, nvcc):
    launcher = (ROOT / "scripts" / "sim-gpu", "--cc", "7.0", "--driver", "12.4", "--")
    # The simulator may need the real toolkit to build itself.
    variables = {"PATH": os.environ["PATH"], "CUDA_HOME": "", "SUREFOOT_CUDA_DRIVER": ""}
    configured = project.configure(
        f"-DCMAKE_CUDA_COMPILER={nvcc['12.9']}", launcher=launcher, **variables
    )
    assert configured.architectures == "sm_70, PTX for sm_70"
