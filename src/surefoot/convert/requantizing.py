"""Writes a GGUF model anew, in another format. Its metadata is copied as it is."""

import struct
import warnings
from contextlib import closing
from pathlib import Path

import gguf
from gguf import GGMLQuantizationType

from surefoot.convert.encoding import encoded_size
from surefoot.convert.formats import FLOAT_FORMATS, WEIGHT_FORMATS
from surefoot.convert.importance import Calibration
from surefoot.convert.layout import OutputTensor
from surefoot.convert.mixes import Design, choose_types, is_quantizable
from surefoot.convert.tensors import Rows, Tensor, matrix_shape
from surefoot.convert.writer import file_type, write_tensors
from surefoot.errors import InvalidArgumentError, ModelWarning, UnsupportedModelError
from surefoot.native.model_file import ArrayValue, ModelFile, TensorInfo

_ALIGNMENT = gguf.GGUF_DEFAULT_ALIGNMENT
_FILE_TYPE, _VERSION = "general.file_type", "general.quantization_version"
# These describe the old file.
_LEFT_OUT = (_FILE_TYPE, _VERSION, "general.alignment", "split.", "quantize.imatrix.")


def convert_gguf(
    source: Path,
    destination: Path,
    weight_format: str,
    progress: bool,
    calibration: Calibration | None = None,
) -> None:
    """`source` may be any part of a split model. The result is one file."""
    with closing(ModelFile(source)) as file:
        tensors, kinds = _plan(file, source, weight_format, calibration is not None)
        if loss := _second_loss(tensors, kinds, weight_format):
            warnings.warn(
                f"{source} is quantized already ({loss}), so the errors of both formats add up. "
                "The original weights, in safetensors or a 16-bit GGUF file, would do better",
                ModelWarning,
                stacklevel=2,
            )
        header = _header(file, tensors, kinds, weight_format)
        write_tensors(
            destination, lambda draft: draft.write_bytes(header), tensors, kinds, weight_format,
            progress, calibration,
        )  # fmt: skip


def runnable_copy(source: Path, destination: Path, weight_format: str, progress: bool) -> Path:
    """The model in Q8_0, or as it is if it is quantized, to calibrate on for `weight_format`."""
    with closing(ModelFile(source)) as file:
        if _second_loss(*_plan(file, source, weight_format, True), weight_format):
            return source
    convert_gguf(source, destination, "q8_0", progress)
    return destination


def _plan(
    file: ModelFile, source: Path, weight_format: str, is_calibrated: bool
) -> tuple[list[OutputTensor], list[GGMLQuantizationType]]:
    stored, architecture = file.tensors(), str(file.metadata.get("general.architecture"))
    if not stored or not file.setting("block_count") or architecture == "clip":
        raise UnsupportedModelError(
            f"{source} is no language model, but a projector, an adapter, an imatrix or a "
            "vocabulary; those are used as they are"
        )

    def setting(key: str) -> object:
        value = file.setting(key)
        return file.integers(f"{architecture}.{key}") if isinstance(value, ArrayValue) else value

    is_all_f32 = all(each.format == "F32" for each in stored if each.name.endswith("weight"))
    tensors = [_tensor(file, each, is_all_f32) for each in stored]
    kinds = choose_types(tensors, weight_format, Design.of(architecture, setting), is_calibrated)
    size = sum(encoded_size(t.values.shape, k) for t, k in zip(tensors, kinds, strict=True))
    loss = _second_loss(tensors, kinds, weight_format)
    if loss and size >= sum(each.bytes for each in stored):
        raise InvalidArgumentError(
            f"{source} is quantized already ({loss}), and as {weight_format.upper()} it would be "
            "worse and no smaller; convert the original weights, or use it as it is"
        )
    return tensors, kinds


def _tensor(file: ModelFile, stored: TensorInfo, is_all_f32: bool) -> OutputTensor:
    if stored.format not in GGMLQuantizationType.__members__:
        raise UnsupportedModelError(
            f"Tensor {stored.name} is {stored.format}, which cannot be converted; convert the "
            "original weights"
        )
    shape, kind = stored.shape[::-1], GGMLQuantizationType[stored.format]

    def read(start: int, stop: int, _: slice) -> Rows:
        first, end = (stored.bytes * row // matrix_shape(shape)[0] for row in (start, stop))
        return file.read(stored, first, end - first)

    # Among smaller types, F32 is a converter's way to say that a tensor must stay so.
    is_kept = not is_quantizable(stored.name, shape) or (stored.format == "F32" and not is_all_f32)
    substitutes = dict.fromkeys(WEIGHT_FORMATS, stored.format) if is_kept else {}
    return OutputTensor(stored.name, Tensor(stored.name, shape, read, kind), substitutes)


def _second_loss(
    tensors: list[OutputTensor], kinds: list[GGMLQuantizationType], weight_format: str
) -> str:
    """The names of the quantized types that would be quantized again."""
    changed = {t.values.packed for t, k in zip(tensors, kinds, strict=True) if t.values.packed != k}
    names = sorted(kind.name for kind in changed if kind and kind.name.lower() not in FLOAT_FORMATS)
    return "" if weight_format in FLOAT_FORMATS else ", ".join(names)


def _header(
    file: ModelFile,
    tensors: list[OutputTensor],
    kinds: list[GGMLQuantizationType],
    weight_format: str,
) -> bytes:
    entries = [entry for key, entry in file.stored_metadata() if not key.startswith(_LEFT_OUT)]
    for key, value in (_VERSION, gguf.GGML_QUANT_VERSION), (_FILE_TYPE, file_type(weight_format)):
        entries.append(_text(key) + struct.pack("<II", gguf.GGUFValueType.UINT32, value))
    start = struct.pack("<IIQQ", gguf.GGUF_MAGIC, gguf.GGUF_VERSION, len(tensors), len(entries))
    offset = 0
    for tensor, kind in zip(tensors, kinds, strict=True):
        shape = tensor.values.shape[::-1]
        entries.append(
            _text(tensor.name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        )
        offset += gguf.GGUFWriter.ggml_pad(encoded_size(shape, kind), _ALIGNMENT)
    return start + b"".join(entries)


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(data := text.encode())) + data
