"""Writes a GGUF model anew, in another format. Its metadata is copied as it is."""

import struct
from contextlib import closing
from functools import partial
from pathlib import Path

import gguf
from gguf import GGMLQuantizationType

from surefoot.convert.encoding import encoded_size
from surefoot.convert.formats import FLOAT_FORMATS, WEIGHT_FORMATS
from surefoot.convert.importance import Calibration
from surefoot.convert.layout import OutputTensor
from surefoot.convert.mixes import NATIVE_TYPES, Design, choose_types, is_quantizable
from surefoot.convert.tensors import from_stored
from surefoot.convert.writer import file_type, types_for, write_tensors
from surefoot.errors import InvalidArgumentError, ModelWarning, UnsupportedModelError
from surefoot.native.model_file import ArrayValue, ModelFile, TensorInfo
from surefoot.util.warn import warn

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
        tensors, design = _contents(file, source)
        if calibration is not None:
            _check_calibratable(file, source, tensors, design, weight_format)
        kinds = types_for(tensors, weight_format, design, calibration)
        if loss := _checked_loss(file, source, tensors, kinds, weight_format):
            warn(
                f"{source} is quantized already ({loss}), so the errors of both formats add up. "
                "The original weights, in safetensors or a 16-bit GGUF file, would do better",
                ModelWarning,
            )
        _write(file, destination, tensors, kinds, weight_format, progress, calibration)


def write_probe(source: Path, destination: Path, weight_format: str, progress: bool) -> None:
    """The model in Q8_0, to calibrate on, unless it cannot become `weight_format` afterwards."""
    with closing(ModelFile(source)) as file:
        tensors, design = _contents(file, source)
        _check_calibratable(file, source, tensors, design, weight_format)
        kinds = choose_types(tensors, "q8_0", design, is_calibrated=False)
        _write(file, destination, tensors, kinds, "q8_0", progress, None)


def _contents(file: ModelFile, source: Path) -> tuple[list[OutputTensor], Design]:
    stored, architecture = file.tensors(), str(file.metadata.get("general.architecture"))
    if not stored or not file.setting("block_count") or architecture == "clip":
        raise UnsupportedModelError(
            f"{source} is no language model, but a projector, an adapter, an imatrix or a "
            "vocabulary; those are used as they are"
        )

    def setting(key: str) -> object:
        value = file.setting(key)
        return file.integers(f"{architecture}.{key}") if isinstance(value, ArrayValue) else value

    formats = {each.format for each in stored if each.name.endswith("weight")}
    is_all_f32 = formats <= {"F32", *(kind.name for kind in NATIVE_TYPES)}
    return [_tensor(file, each, is_all_f32) for each in stored], Design.of(architecture, setting)


def _tensor(file: ModelFile, stored: TensorInfo, is_all_f32: bool) -> OutputTensor:
    if stored.format not in GGMLQuantizationType.__members__:
        raise UnsupportedModelError(
            f"Tensor {stored.name} is {stored.format}, which cannot be converted; convert the "
            "original weights"
        )
    values = from_stored(stored, partial(file.read, stored))
    # Among smaller types, F32 is a converter's way to say that a tensor must stay so.
    is_marked = stored.format == "F32" and not is_all_f32
    is_kept = is_marked or not is_quantizable(stored.name, values.shape)
    substitutes = dict.fromkeys(WEIGHT_FORMATS, stored.format) if is_kept else {}
    return OutputTensor(stored.name, values, substitutes)


def _check_calibratable(
    file: ModelFile, source: Path, tensors: list[OutputTensor], design: Design, weight_format: str
) -> None:
    kinds = choose_types(tensors, weight_format, design, is_calibrated=True)
    _checked_loss(file, source, tensors, kinds, weight_format)
    if kinds == [tensor.values.packed for tensor in tensors]:
        raise InvalidArgumentError(
            f"{source} is {weight_format.upper()} already, and calibration cannot bring back what "
            "it has lost; convert the original weights"
        )


def _checked_loss(
    file: ModelFile,
    source: Path,
    tensors: list[OutputTensor],
    kinds: list[GGMLQuantizationType],
    weight_format: str,
) -> str:
    """The names of the quantized types that would be quantized again, which must save bytes."""
    typed = list(zip(tensors, kinds, strict=True))
    changed = {tensor.values.packed for tensor, kind in typed if tensor.values.packed != kind}
    names = sorted(kind.name for kind in changed if kind and kind.name.lower() not in FLOAT_FORMATS)
    loss = "" if weight_format in FLOAT_FORMATS else ", ".join(names)
    size = sum(encoded_size(tensor.values.shape, kind) for tensor, kind in typed)
    if loss and size >= sum(each.bytes for each in file.tensors()):
        raise InvalidArgumentError(
            f"{source} is quantized already ({loss}), and as {weight_format.upper()} it would be "
            "worse and no smaller; convert the original weights, or use it as it is"
        )
    return loss


def _write(
    file: ModelFile,
    destination: Path,
    tensors: list[OutputTensor],
    kinds: list[GGMLQuantizationType],
    weight_format: str,
    progress: bool,
    calibration: Calibration | None,
) -> None:
    header = _header(file, tensors, kinds, weight_format)
    write_tensors(
        destination, lambda draft: draft.write_bytes(header), tensors, kinds, weight_format,
        progress, calibration,
    )  # fmt: skip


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
