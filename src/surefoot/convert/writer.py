"""Writing a GGUF file, with progress."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np

from surefoot.convert.allocation import reallocated
from surefoot.convert.encoding import encoded_size, encoded_slices
from surefoot.convert.estimates import estimate_importance
from surefoot.convert.formats import SEARCHED_FORMATS
from surefoot.convert.importance import Calibration
from surefoot.convert.layout import Metadata, OutputTensor
from surefoot.convert.mixes import Design, choose_types
from surefoot.convert.sampling import SAMPLING_PREFIX
from surefoot.native.model_file import TensorInfo
from surefoot.text.embedding_prompts import PROMPT_PREFIX
from surefoot.util.atomic import atomic_write
from surefoot.util.progress import progress_bar


def write_gguf(
    destination: Path,
    architecture: str,
    metadata: Metadata,
    tensors: list[OutputTensor],
    weight_format: str,
    progress: bool,
    calibration: Calibration | None = None,
) -> None:
    writer = gguf.GGUFWriter(None, architecture)
    writer.add_file_type(file_type(weight_format))
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_metadata(writer, metadata)
    design = Design.of(architecture, lambda key: metadata.get(f"{architecture}.{key}"))
    kinds = types_for(tensors, weight_format, design, calibration)
    for tensor, kind in zip(tensors, kinds, strict=True):
        size = encoded_size(tensor.values.shape, kind)
        writer.add_tensor_info(tensor.name, tensor.values.shape, np.dtype(np.float32), size, kind)

    def write_header(draft: Path) -> None:
        with closing(writer):
            writer.write_header_to_file(draft)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()

    write_tensors(destination, write_header, tensors, kinds, weight_format, progress, calibration)


def types_for(
    tensors: list[OutputTensor], weight_format: str, design: Design, calibration: Calibration | None
) -> list[gguf.GGMLQuantizationType]:
    usual = choose_types(tensors, weight_format, design, calibration is not None)
    if calibration is None:
        return usual
    calibration.check(tensors)
    is_searched = weight_format in SEARCHED_FORMATS
    return reallocated(tensors, usual, weight_format, calibration) if is_searched else usual


def write_tensors(
    destination: Path,
    write_header: Callable[[Path], object],
    tensors: list[OutputTensor],
    kinds: list[gguf.GGMLQuantizationType],
    weight_format: str,
    progress: bool,
    calibration: Calibration | None,
) -> None:
    """GGUFWriter takes only whole tensors, so their slices are appended here."""
    typed = list(zip(tensors, kinds, strict=True))
    total = sum(encoded_size(tensor.values.shape, kind) for tensor, kind in typed)
    label = f"Converting to {weight_format.upper()}"
    with atomic_write(destination) as draft, progress_bar(label, total, progress) as advance:
        write_header(draft)
        # The flat types are for speed, and their few trials could make little of a guess.
        guesses = estimate_importance(tensors) if weight_format in SEARCHED_FORMATS else {}
        with draft.open("ab") as file:
            file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))
            for tensor, kind in typed:
                measured = calibration.importance(tensor) if calibration else None
                importance = measured or guesses.get(tensor.name)
                for encoded in encoded_slices(tensor.values, kind, importance):
                    advance(file.write(encoded.data))
                file.write(bytes(-file.tell() % gguf.GGUF_DEFAULT_ALIGNMENT))


def tensor_offsets(path: Path, tensors: Sequence[TensorInfo]) -> dict[str, int]:
    """Where `write_tensors` put each one."""
    sizes = [gguf.GGUFWriter.ggml_pad(t.bytes, gguf.GGUF_DEFAULT_ALIGNMENT) for t in tensors]
    starts = itertools.accumulate(sizes, initial=path.stat().st_size - sum(sizes))
    return {tensor.name: start for tensor, start in zip(tensors, starts, strict=False)}


def file_type(weight_format: str) -> gguf.LlamaFileType:
    prefix = "ALL" if weight_format == "f32" else "MOSTLY"
    return gguf.LlamaFileType[f"{prefix}_{weight_format.upper()}"]


def _add_metadata(writer: gguf.GGUFWriter, metadata: Metadata) -> None:
    for key, value in metadata.items():
        if isinstance(value, bool):
            writer.add_bool(key, value)
        elif isinstance(value, int) and key.startswith(SAMPLING_PREFIX):
            writer.add_int32(key, value)
        elif isinstance(value, int):
            writer.add_uint32(key, value)
        elif isinstance(value, float):
            writer.add_float32(key, value)
        elif key.startswith(PROMPT_PREFIX):  # It may be empty, which add_string leaves out.
            writer.add_key_value(key, value, gguf.GGUFValueType.STRING)
        elif isinstance(value, str):
            writer.add_string(key, value)
        else:
            writer.add_array(key, value)
