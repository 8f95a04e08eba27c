"""Whether a model fits, and how."""

from argparse import Namespace
from dataclasses import replace

from surefoot.cli import console, model_source, option_flags
from surefoot.cli.doctor import probes
from surefoot.cli.doctor.child import BreakdownError, Child, ProbeError
from surefoot.cli.doctor.gpus import HIDING_ADVICE
from surefoot.cli.doctor.report import Facts, Report
from surefoot.errors import DownloadError, SurefootError
from surefoot.native.context import ContextSettings, Device
from surefoot.native.placement import format_bytes
from surefoot.store.entry import Entry
from surefoot.store.projectors import Blind


def examine_model(
    report: Report, child: Child, arguments: Namespace, settings: ContextSettings, avoid_gpus: bool
) -> None:
    if not (entry := _find(report, arguments)):
        return
    path = entry.path
    report.model = {"path": str(path), "plan": None, "vision": None}
    if avoid_gpus:
        settings = replace(settings, device=Device.CPU)
    try:
        overrides = arguments.kv_overrides or {}
        plan = child.ask(
            probes.plan_model, str(path), vars(settings), overrides, arguments.lora_path
        )
    except ProbeError as error:
        report.add("error", "model", error)
        return
    except BreakdownError as breakdown:
        cure = "Copy the file to a local disk, or try --device cpu or a longer --timeout"
        report.add("error", "model", f"Planning the model {breakdown}. {cure}")
        return
    for warning in plan.pop("warnings"):
        report.add("warning", "model", warning)
    if news := _news_in(plan.pop("notice"), report):
        report.add("warning", "model", f"The model is not where it was wanted: {news}")
    report.model["plan"] = plan | {"fits": _judge_fit(report, plan)}
    if (options := option_flags.load_options(arguments)).vision:
        given = options.mmproj or (str(entry.projector) if entry.projector else None)
        report.model["vision"] = _examine_sight(report, child, str(path), given, arguments.download)


def _examine_sight(
    report: Report, child: Child, path: str, given: str | None, may_download: bool
) -> Facts | None:
    try:
        sight: Facts = child.ask(probes.find_sight, path, given, may_download)
    except ProbeError as error:
        report.add("error", "model", error)
        return None
    except BreakdownError as breakdown:
        report.add("error", "model", f"Finding the projector {breakdown}. Try --no-mmproj")
        return None
    if sight["reason"] not in (None, Blind().reason):  # Most models simply have none.
        report.add("warning", "model", f"The model cannot see: {sight['reason']}")
    if sight["projector"] and not report.installation["pillow"]:
        cure = "Install Surefoot with the extra [vision], or run `pip install pillow`"
        report.add("warning", "model", f"The model can see, but pictures need Pillow. {cure}")
    return sight


def _find(report: Report, arguments: Namespace) -> Entry | None:
    try:
        return model_source.find_entry(arguments, offline=not arguments.download)
    except (SurefootError, OSError) as error:
        is_uncached = isinstance(error, DownloadError) and not arguments.download
        cure = ". Pass --download to fetch it, or name a file" if is_uncached else ""
        report.add("error", "model", f"{error}{cure}")
        return None


def _news_in(notice: str, report: Report) -> str:
    """The engine's notice, less the reasons for not using a GPU that have been given already."""
    reasons = [finding for finding in report.findings if finding.subject not in ("cpu", "model")]
    if reasons and not any(gpu["self_check"] == "passed" for gpu in report.gpus or ()):
        return ""
    notice = console.with_flags(notice)
    for finding in reasons:
        notice = notice.replace(finding.message.removesuffix(HIDING_ADVICE), "")
    return "; ".join(filter(None, notice.split("; ")))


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
