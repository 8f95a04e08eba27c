"""The checks of the driver and of each GPU."""

import os
from dataclasses import fields
from pathlib import Path

from surefoot.cli.doctor import surroundings
from surefoot.cli.doctor.child import BreakdownError, Child, HangError, ProbeError
from surefoot.cli.doctor.report import Facts, Report, Severity
from surefoot.native import system
from surefoot.native.context import ContextSettings, Device
from surefoot.native.diagnosis.causes import file_fault

HIDING_ADVICE = ". To do without this GPU, leave it out of CUDA_VISIBLE_DEVICES"


class GpuExamination:
    def __init__(self, report: Report, child: Child, settings: ContextSettings) -> None:
        self._report = report
        self._child = child
        self._settings = settings
        self._has_kernels = bool(report.library and report.library["build"]["cuda_version"])
        self.has_broken_down = False

    def run(self) -> None:
        try:
            self._report.driver = self._child.ask(system.driver_info)
            # As in the engine, GPUs that are hidden on purpose leave the driver unstarted.
            is_usable = self._report.driver is not None and not _gpus_are_hidden()
            count = self._child.ask(system.gpu_count) if is_usable else 0
        except ProbeError as error:
            self._report.add("error", "driver", error)
            return
        except BreakdownError as breakdown:
            self._note_breakdown("driver", "The NVIDIA driver", breakdown)
            return
        self._report.gpus = [self._examine(ordinal) for ordinal in range(count)]
        if count == 0:
            self._explain_absence()
        elif not self._has_kernels:
            self._report.add(
                "error",
                "library",
                "There is a GPU, but Surefoot was built without CUDA. Install a wheel with CUDA, "
                'or build from source with CMAKE_ARGS="-DGGML_CUDA=on"',
            )
        elif self._settings.main_gpu >= count:
            self._report.add(
                "error",
                "driver",
                f"There is no cuda:{self._settings.main_gpu}. Name one of the GPUs listed",
            )

    def _examine(self, ordinal: int) -> Facts:
        device = f"cuda:{ordinal}"
        gpu: Facts = {"device": device, "self_check": "failed"}
        for facts in (system.GpuInfo, system.GpuHealth, system.GpuBandwidth):
            gpu |= dict.fromkeys(field.name for field in fields(facts))
        try:
            gpu |= self._child.ask(system.gpu_info, ordinal)
            is_unwanted = self._settings.single_gpu and ordinal != self._settings.main_gpu
            if is_unwanted or not self._has_kernels:
                return gpu | {"self_check": "skipped"}
            gpu |= self._child.ask(system.check_gpu, ordinal)
            gpu |= self._child.ask(system.measure_gpu, ordinal)
            return gpu | {"self_check": "passed"}
        except ProbeError as error:
            self._report.add("error", device, f"{error}{HIDING_ADVICE}")
            self._child.close()  # Some errors spoil the process for every GPU.
            return gpu
        except BreakdownError as breakdown:
            self._note_breakdown(device, f"The check of {device}", breakdown)
            return gpu | {"self_check": "hung" if isinstance(breakdown, HangError) else "crashed"}

    def _note_breakdown(self, subject: str, what: str, breakdown: BreakdownError) -> None:
        self.has_broken_down = True
        patience = " If it is only slow, raise --timeout." * isinstance(breakdown, HangError)
        self._report.add(
            "error",
            subject,
            f"{what} {breakdown}.{patience} Reboot, and if it recurs, reinstall the NVIDIA driver. "
            "Until then, --device cpu keeps clear of it",
        )

    def _explain_absence(self) -> None:
        """Having no GPU is no error, unless one is required."""
        is_required = self._settings.device == Device.REQUIRE_GPU
        chosen = os.environ.get("SUREFOOT_CUDA_DRIVER")
        severity: Severity = "warning"
        if _gpus_are_hidden():
            severity, message = "note", "CUDA_VISIBLE_DEVICES hides every GPU. Unset it to use them"
        elif self._report.driver is not None:
            message = (
                "The NVIDIA driver finds no GPU. If there is one, check nvidia-smi and "
                "CUDA_VISIBLE_DEVICES; under WSL2, remove any Linux driver"
            )
        elif chosen and os.path.normcase(chosen) != os.devnull:
            severity = "error"
            message = (
                f"SUREFOOT_CUDA_DRIVER names {chosen}, which does not load{_reason(Path(chosen))}. "
                "Correct the variable, or unset it"
            )
        elif not chosen and (path := surroundings.driver_file()):
            message = (
                f"The NVIDIA driver {path} does not load{_reason(path)}. Reinstall the driver "
                "(under WSL2, on Windows), or start the container with --gpus all"
            )
        elif not chosen and surroundings.has_nvidia_card():
            message = (
                "There is an NVIDIA card, but no driver for it. Install one, or start the "
                "container with --gpus all and the 'compute' capability"
            )
        elif is_required:
            message = (
                "A GPU is required, but there is no NVIDIA driver. Install one, or drop --device"
            )
        else:
            return
        self._report.add("error" if is_required else severity, "driver", message)


def _reason(driver: Path) -> str:
    fault = file_fault(driver) if driver.is_absolute() else None
    return f": {fault}" if fault else ""


def _gpus_are_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "unset")[:1] in ("", "-")
