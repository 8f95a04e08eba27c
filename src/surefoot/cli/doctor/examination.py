"""The order of the checks, and those of the library and the CPU."""

from argparse import Namespace
from contextlib import closing

from surefoot.cli import option_flags
from surefoot.cli.doctor import surroundings
from surefoot.cli.doctor.child import BreakdownError, Child, ProbeError
from surefoot.cli.doctor.gpus import GpuExamination
from surefoot.cli.doctor.model import examine_model
from surefoot.cli.doctor.report import Report
from surefoot.errors import LibraryError
from surefoot.model.configuring import context_settings
from surefoot.native import system
from surefoot.native.context import Device
from surefoot.native.diagnosis.causes import replacement_advice, static_fault
from surefoot.native.library import find_library


def examine(arguments: Namespace) -> Report:
    # Those that `surefoot run` would load with.
    settings = context_settings(option_flags.load_options(arguments))
    report = Report(surroundings.installation(), surroundings.variables())
    with closing(Child(arguments.timeout)) as child:
        if _examine_library(report, child) and _examine_cpu(report, child):
            gpus = GpuExamination(report, child, settings)
            if settings.device != Device.CPU:
                gpus.run()
            if arguments.model is not None:
                examine_model(report, child, arguments, settings, gpus.has_broken_down)
    surroundings.note_ignored_variables(report)
    return report


def _examine_library(report: Report, child: Child) -> bool:
    try:
        path = find_library()
        report.library = {"path": str(path), "build": None}
        report.library["build"] = child.ask(system.build_info)
    except (LibraryError, ProbeError) as error:
        report.add("error", "library", error)
        return False
    except BreakdownError as breakdown:
        cause = static_fault(path) or f"it may be damaged. {replacement_advice()}"
        report.add("error", "library", f"Loading the engine {path} {breakdown}: {cause}")
        return False
    return True


def _examine_cpu(report: Report, child: Child) -> bool:
    try:
        found = child.ask(system.system_info)
    except ProbeError as error:
        report.add("error", "cpu", f"{error}. Correct the variable, or unset it")
        return False
    except BreakdownError as breakdown:
        report.add("error", "cpu", f"Examining the CPU {breakdown}. Report it to Surefoot")
        return False
    report.cpu = {
        "name": surroundings.cpu_name(),
        "features": found["cpu_features"],
        "kernels": found["cpu_kernels"],
        "threads": found["usable_cores"],
        "available_memory": found["available_memory"],
    }
    if found["cpu_kernels"] == "generic":
        cure = (
            "Unset SUREFOOT_CPU"
            if report.environment.get("SUREFOOT_CPU")
            else "The fast ones need AVX2, FMA and F16C, or an Arm CPU: in a virtual machine, "
            "choose the CPU model 'host'"
        )
        report.add("warning", "cpu", f"The generic CPU kernels are in use, which are slow. {cure}")
    return True
