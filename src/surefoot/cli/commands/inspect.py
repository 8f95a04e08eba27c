"""Describe a GGUF model of any architecture, or a projector, without loading its weights.

example:
  surefoot inspect model.gguf --tensors
"""

import json
import math
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from surefoot.cli import console, model_source
from surefoot.errors import ModelError
from surefoot.native.model_file import MetadataValue, TensorInfo
from surefoot.native.placement import format_bytes
from surefoot.store.entry import Entry
from surefoot.store.file_kinds import PROJECTOR_ARCHITECTURE
from surefoot.store.opening import open_model_file
from surefoot.store.projectors import Blind, Projector, projector_of
from surefoot.store.summary import ModelSummary, summarize

SUMMARY = "describe a model's file"
OPERANDS = "MODEL"

_LONGEST_VALUE = 100


def add_arguments(parser: ArgumentParser) -> None:
    model_source.add_source_arguments(parser)
    parser.add_argument("--metadata", action="store_true", help="also list the metadata")
    parser.add_argument("--tensors", action="store_true", help="also list the tensors")
    parser.add_argument("--json", action="store_true", help="print JSON, with long values in full")


def execute(arguments: Namespace) -> None:
    entry = model_source.find_entry(arguments)
    with open_model_file(entry.path) as file:
        summary, metadata, tensors = summarize(entry.path, file), file.metadata, file.tensors()
    sight = Blind() if summary.architecture == PROJECTOR_ARCHITECTURE else _sight(entry)

    if arguments.json:
        report = asdict(summary) | {"projector": None if isinstance(sight, Blind) else sight.name}
        if arguments.metadata:
            report["metadata"] = {key: _json_value(value) for key, value in metadata.items()}
        if arguments.tensors:
            report["tensors"] = [
                {"name": t.name, "format": t.format, "shape": t.shape, "bytes": t.bytes}
                for t in tensors
            ]
        print(json.dumps(report, indent=2))
        return
    sections = [_summary_rows(summary, sight)]
    if arguments.metadata:
        sections.append([("Key", "Value"), *((key, _text(v)) for key, v in metadata.items())])
    if arguments.tensors:
        sections.append([("Tensor", "Format", "Shape", "Bytes"), *map(_tensor_row, tensors)])
    print("\n\n".join(map(console.table, sections)))


def _sight(entry: Entry) -> Projector | Blind:
    try:
        return projector_of(entry)
    except ModelError as error:
        return Blind(str(error))


def _summary_rows(summary: ModelSummary, sight: Projector | Blind) -> list[tuple[str, ...]]:
    size = format_bytes(summary.file_bytes)
    if summary.parameters:
        bits = 8 * sum(use.bytes for use in summary.formats.values()) / summary.parameters
        size += f", {bits:.2f} bits per weight"
    formats = [
        f"{name} {_percent(use.share)} ({console.counted(use.tensors, 'tensor')})"
        for name, use in summary.formats.items()
    ]
    rows = {
        "File": f"{summary.path} (GGUF v{summary.gguf_version})",
        "Parts": summary.parts if summary.parts > 1 else None,
        "Name": summary.name,
        "Architecture": summary.architecture or "not given",
        "Parameters": _large_number(summary.parameters),
        "Size": size,
        "Formats": ", ".join(formats),
        "Layers": summary.layers,
        "Width": summary.width,
        "Embedding length": summary.embedding_length,
        "Heads": summary.heads,
        "KV heads": summary.kv_heads,
        "Experts": summary.experts,
        "Context": summary.context_length and f"{summary.context_length} tokens",
        "Vocabulary": summary.vocabulary_size and f"{summary.vocabulary_size} tokens",
        "Tokenizer": summary.tokenizer,
        "Chat template": "yes" if summary.has_chat_template else "no",
    }
    if summary.architecture == PROJECTOR_ARCHITECTURE:
        rows |= {"Architecture": "clip: a projector (mmproj), not a model", "Chat template": None}
    if tower := summary.tower:
        rows |= {
            "Vision tower": tower.kind or "yes",
            "Tower layers": tower.layers,
            "Tower width": tower.width,
            "Image size": tower.image_size and f"{tower.image_size} pixels",
            "Patch size": tower.patch_size and f"{tower.patch_size} pixels",
            "For a model of width": tower.model_width,
            "Audio tower": tower.has_audio and "yes, which is not used",
        }
    if sight != Blind():
        rows["Sees"] = f"no: {sight.reason}" if isinstance(sight, Blind) else f"with {sight.name}"
    return [(label, str(value)) for label, value in rows.items() if value]


def _tensor_row(tensor: TensorInfo) -> tuple[str, ...]:
    return tensor.name, tensor.format, " x ".join(map(str, tensor.shape)), f"{tensor.bytes:,}"


def _large_number(count: int) -> str:
    if count < 10**6:
        return f"{count:,}"
    rounded = f"{count / 1e9:.2f} B" if count >= 10**9 else f"{count / 1e6:.1f} M"
    return f"{rounded} ({count:,})"


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "<0.1%"


def _text(value: MetadataValue) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    # Most floats in a file are F32, whose later digits are noise.
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    if len(text) > _LONGEST_VALUE:
        return f"{text[:_LONGEST_VALUE]}... ({len(text):,} characters)"
    return text


def _json_value(value: MetadataValue) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such numbers.
    return value if isinstance(value, int | float | str) else asdict(value)
