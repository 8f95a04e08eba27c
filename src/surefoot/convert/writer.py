"""Writing a GGUF file, with progress."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import gguf
import numpy as np

from surefoot.convert.encoding import encode_slice, encoded_size, row_slices, storage_type
from surefoot.convert.layout import Metadata, OutputTensor
from surefoot.convert.sampling import SAMPLING_PREFIX
from surefoot.util.atomic import atomic_write


def write_gguf(
    destination: Path,
    architecture: str,
    metadata: Metadata,
    tensors: list[OutputTensor],
    weight_format: str,
    progress: bool,
) -> None:
    writer = gguf.GGUFWriter(None, architecture)
    writer.add_file_type(_file_type(weight_format))
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_metadata(writer, metadata)
    kinds = [storage_type(tensor, weight_format) for tensor in tensors]
    total_bytes = 0
    for tensor, kind in zip(tensors, kinds, strict=True):
        size = encoded_size(tensor.values, kind)
        writer.add_tensor_info(tensor.name, tensor.values.shape, np.dtype(np.float32), size, kind)
        total_bytes += size

    label = f"Converting to {weight_format.upper()}"
    with atomic_write(destination) as draft, _progress_bar(label, total_bytes, progress) as advance:
        with closing(writer):
            writer.write_header_to_file(draft)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        # GGUFWriter takes only whole tensors, so the slices are appended here.
        with draft.open("ab") as file:
            writer.write_padding(file, file.tell())
            for tensor, kind in zip(tensors, kinds, strict=True):
                for start, stop in row_slices(tensor.values):
                    advance(file.write(encode_slice(tensor.values, start, stop, kind)))
                writer.write_padding(file, file.tell())


def _file_type(weight_format: str) -> gguf.LlamaFileType:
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
        elif isinstance(value, str):
            writer.add_string(key, value)
        else:
            writer.add_array(key, value)


@contextmanager
def _progress_bar(label: str, total_bytes: int, shown: bool) -> Iterator[Callable[[int], None]]:
    if not shown:
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False
    ) as bar:
        task = bar.add_task(label, total=total_bytes)
        yield lambda count: bar.advance(task, count)
