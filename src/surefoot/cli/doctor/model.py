"""Whether a model fits, and how."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from surefoot.cli import model_options
from surefoot.cli.doctor import probes
from surefoot.cli.doctor.child import BreakdownError, Child, ProbeError
from surefoot.cli.doctor.report import Facts, Report
from surefoot.errors import SurefootError
from surefoot.native.context import ContextSettings, Device
from surefoot.native.placement import format_bytes


def examine_model(
    report: Report, child: Child, arguments: Namespace, settings: ContextSettings, avoid_gpus: bool
) -> None:
    if not (path := _find(report, arguments)):
        return
    report.model = {"path": str(path), "plan": None}
    if avoid_gpus:
        settings = replace(settings, device=Device.CPU)
    try:
        plan = child.ask(probes.plan_model, str(path), vars(settings))
    except ProbeError as error:
        report.add("error", "model", error)
        return
    except BreakdownError as breakdown:
        cure = "Copy the file to a local disk, or try --device cpu or a longer --timeout"
        report.add("error", "model", f"Planning the model {breakdown}. {cure}")
        return
    for warning in plan.pop("warnings"):
        report.add("warning", "model", warning)
    # Without a working GPU, the notice would only repeat the reason.
    has_gpu = any(gpu["self_check"] == "passed" for gpu in report.gpus or ())
    if (notice := plan.pop("notice")) and has_gpu:
        report.add("warning", "model", f"The model is not all where it was wanted: {notice}")
    report.model["plan"] = plan | {"fits": _judge_fit(report, plan)}


def _find(report: Report, arguments: Namespace) -> Path | None:
    from surefoot.store.downloaded import NotDownloadedError, resolve_downloaded

    try:
        if arguments.download:
            return model_options.find_model(arguments)
        return model_options.find_model(arguments, resolve_downloaded)
    except NotDownloadedError as error:
        report.add("error", "model", f"{error}. Pass --download to fetch it, or name a file")
    except (SurefootError, OSError) as error:
        report.add("error", "model", error)
    return None


def _judge_fit(report: Report, plan: Facts) -> bool:
    first = plan["devices"][0]  # Only the CPU, which comes first, is ever given too much.
    if first["weight_bytes"] > first["free_bytes"]:
        needed, free = (format_bytes(first[key]) for key in ("weight_bytes", "free_bytes"))
        message = f"The weights need {needed} of memory, and {free} is available. Drop --no-mmap"
        report.add("error", "model", message)
        return False
    if first["streamed_bytes"]:
        report.add(
            "warning",
            "model",
            f"The model is larger than memory: {format_bytes(first['streamed_bytes'])} of it will "
            "be read from the file for every token, which is slow. Close other programs, or use a "
            "smaller model or format",
        )
    if plan["affordable_length"] < plan["context_length"]:
        report.add(
            "error",
            "model",
            f"Memory has room for {plan['affordable_length']:,} tokens of the context's "
            f"{plan['context_length']:,}. Lower --ctx-size, close other programs, or use a smaller "
            "model",
        )
        return False
    return not first["streamed_bytes"]
