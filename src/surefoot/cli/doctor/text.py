"""The doctor's report, for a person."""

from collections.abc import Iterator

from surefoot.cli import console
from surefoot.cli.doctor.report import Facts, Report
from surefoot.native.placement import format_bytes

Rows = Iterator[tuple[str, str]]

_BANDWIDTH = (
    "measured {memory_gb_per_second:.1f} GB/s in its memory, "
    "{bus_gb_per_second:.1f} GB/s from the host"
)


def describe(report: Report) -> str:
    rows: list[tuple[str, ...]] = [*_software(report), *_cpu(report), *_gpus(report)]
    if report.model:
        rows += _model(report.model)
    findings = [
        console.printable(
            f"{finding.severity.capitalize()} ({finding.subject}): {finding.message.rstrip('.')}."
        )
        for finding in report.findings
    ]
    if all(finding.severity == "note" for finding in report.findings):
        findings.append("No problems found.")
    return "\n\n".join([console.table(rows), *findings])


def _software(report: Report) -> Rows:
    yield "Surefoot", "{surefoot}, in {folder}".format_map(report.installation)
    yield "Python", "{python}, {python_bits}-bit, {executable}".format_map(report.installation)
    yield "System", report.installation["system"]
    yield "Pillow", report.installation["pillow"] or "not installed, so no picture can be read"
    for index, (name, value) in enumerate(report.environment.items()):
        yield "" if index else "Environment", f"{name}={value}"
    if report.library is None:
        yield "Library", "not found"
    elif not (build := report.library["build"]):
        yield "Library", f"{report.library['path']} (does not load)"
    else:
        yield "Library", report.library["path"]
        yield "Built", "by {compiler}, for {target}".format_map(build)
        kernels = "from CUDA {cuda_version}: {cuda_architectures}".format_map(build)
        yield "GPU kernels", kernels if build["cuda_version"] else "none: built without CUDA"


def _cpu(report: Report) -> Rows:
    if cpu := report.cpu:
        yield "CPU", cpu["name"]
        yield "Features", " ".join(cpu["features"]) or "none"
        yield "CPU kernels", cpu["kernels"]
        yield "Threads", f"{cpu['threads']} usable"
        yield "Memory", f"{format_bytes(cpu['available_memory'])} available"


def _gpus(report: Report) -> Rows:
    if driver := report.driver:
        version = f", for CUDA {driver['cuda_version']}" if driver["cuda_version"] else ""
        yield "Driver", driver["path"] + version
    elif report.gpus is not None:
        yield "Driver", "none"
    if not report.gpus:
        yield "GPUs", "not checked" if report.gpus is None else "none"
    for gpu in report.gpus or ():
        parts = [gpu["name"], gpu["architecture"]]
        if gpu["memory"]:
            free = gpu["free_memory"]
            share = "" if free is None else f"{format_bytes(free)} free of "
            parts.append(share + format_bytes(gpu["memory"]))
        parts += [
            "tensor cores" * bool(gpu["uses_tensor_cores"]),
            "kernels compiled from PTX" * bool(gpu["runs_ptx"]),
            f"self-check {gpu['self_check']}",
        ]
        yield gpu["device"], ", ".join(filter(None, parts))
        if gpu["memory_gb_per_second"]:
            yield "", _BANDWIDTH.format_map(gpu)


def _model(model: Facts) -> Rows:
    if not (plan := model["plan"]):
        yield "Model", model["path"]
        return
    yield "Model", f"{model['path']} ({plan['architecture']}, {format_bytes(plan['file_bytes'])})"
    yield "Fits", "yes" if plan["fits"] else "no"
    context = "{context_length:,} tokens (trained for {trained_context_length:,})"
    yield "Context", context.format_map(plan)
    if vision := model["vision"]:
        waits = "" if vision["path"] else ", which is fetched at the first picture"
        yield "Sees", f"with {vision['projector']}{waits}" if vision["projector"] else "no"
    for device in plan["devices"]:
        first = device["first_layer"]
        end = first + device["layer_count"]
        held = [f"layers {first}-{end - 1}"] * (end > first)
        if guests := device["guest_layer_count"]:
            held.append(f"experts of layers {end}-{end + guests - 1}")
        sizes = {
            "weights": device["weight_bytes"],
            "left in the file": device["streamed_bytes"],
            "for streaming weights": device["buffer_bytes"],
            "KV cache when full": device["cache_bytes"],
        }
        uses = ", ".join(f"{format_bytes(size)} {use}" for use, size in sizes.items() if size)
        free = format_bytes(device["free_bytes"])
        yield f"On {device['device']}", f"{', '.join(held) or 'no layers'}: {uses}; {free} free"
