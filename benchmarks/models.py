"""Makes the benchmark's model files, once, in a folder of the caller's choice."""

import importlib
import shutil
import subprocess
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import numpy as np
from huggingface_hub import snapshot_download

import tool_chats
from cases import LOW_BIT_FORMATS
from family_designs import DESIGNS
from random_encoders import ENCODERS, write_encoder
from random_models import RUN, write_adapter, write_model, write_sample
from surefoot.store import convert_model

HUB_MODELS = {
    "135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "modernbert": "ibm-granite/granite-embedding-small-english-r2",
    "embeddinggemma2": "google/embeddinggemma-2",
    "reranker": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def model_file(name: str, quantization: str, folder: Path, llama_quantize: Path) -> Path:
    """`name` is one of HUB_MODELS, DESIGNS or ENCODERS, "gemma", or "llama3", a mere vocabulary.

    llama.cpp does the quantizing.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{quantization.lower()}.gguf"
    if path.exists():
        return path
    print(f"Making {path}", file=sys.stderr)
    with _draft_of(path) as draft:
        if name in DESIGNS:
            sample, quantized = draft.with_name("sample.gguf"), draft.with_name("quantized.gguf")
            write_sample(DESIGNS[name], sample, model_file("135m", "F16", folder, llama_quantize))
            if quantization.upper() in LOW_BIT_FORMATS:
                write_model(DESIGNS[name], draft, sample, _random_blocks(quantization.upper()))
            else:
                _quantize(llama_quantize, sample, quantized, quantization)
                write_model(DESIGNS[name], draft, quantized)
        elif name == "gemma":
            gemma_file = _test_support("gemma_file")
            if quantization.upper() != gemma_file.FORMAT:
                sys.exit(f"Gemma is available only in {gemma_file.FORMAT}")
            gemma_file.fetch_gemma(draft)
        elif name == "llama3":
            shutil.copyfile(_test_support("shared_data").published_vocabulary("llama-bpe"), draft)
        elif name in ENCODERS and quantization.upper() == "F16":
            write_encoder(
                ENCODERS[name], draft, model_file("minilm", "F16", folder, llama_quantize)
            )
        elif quantization.upper() == "F16" or name == "embeddinggemma2":  # Newer than the tool.
            convert_model(HUB_MODELS[name], draft, weight_format=quantization.lower())
        else:
            source = model_file(name, "F16", folder, llama_quantize)
            _quantize(llama_quantize, source, draft, quantization)
    return path


def seeing_files(weight_format: str, folder: Path) -> tuple[Path, Path]:
    """SmolVLM and its projector, as llama.cpp's converter writes them."""
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / f"smolvlm-{weight_format}.gguf"
    projector = model.with_name(f"mmproj-{model.name}")
    for path, options in ((model, []), (projector, ["--mmproj"])):
        if not path.exists():
            print(f"Making {path}", file=sys.stderr)
            patterns = ["*.json", "merges.txt", "model.safetensors"]
            checkpoint = Path(snapshot_download(SEEING_MODEL, allow_patterns=patterns))
            with _draft_of(path) as draft:
                _test_support("peer").convert_published(checkpoint, draft, weight_format, *options)
    return model, projector


def adapter_file(model: Path) -> Path:
    """A random LoRA adapter for that model, beside it."""
    path = model.with_stem(f"{model.stem}-lora")
    if not path.exists():
        with _draft_of(path) as draft:
            write_adapter(draft, model)
    return path


def file_with_tools(model: Path) -> Path:
    """A copy of that model whose template shows tools, beside it."""
    digest = zlib.crc32(tool_chats.TEMPLATE.encode())
    path = model.with_stem(f"{model.stem}-tools-{digest:08x}")
    if not path.exists():
        with _draft_of(path) as draft:
            program = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", "--force"]
            arguments = ["--chat-template", tool_chats.TEMPLATE, model, draft]
            subprocess.run([*program, *arguments], check=True, capture_output=True)
    return path


def _random_blocks(weight_format: str) -> tuple[int, np.ndarray]:
    """So many that no processor learns their order, and so every point of a grid is read."""
    tiny = _test_support("tiny_gguf")
    runs = tiny.Tensor.random(np.random.default_rng(0), 16384, RUN, weight_format, 0.02)
    return tiny.BLOCKS[weight_format].id, runs.data


def _test_support(module: str) -> ModuleType:
    """The tests know how to fetch others' packages, and use what is in them."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    return importlib.import_module(f"support.{module}")


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    with TemporaryDirectory(dir=path.parent) as folder:
        yield (draft := Path(folder, path.name))
        draft.replace(path)


def _quantize(program: Path, source: Path, destination: Path, quantization: str) -> None:
    finished = subprocess.run([program, source, destination, quantization], capture_output=True)
    if finished.returncode:
        reason = finished.stderr.decode(errors="replace")[-500:]
        sys.exit(f"llama-quantize could not make {quantization}:\n{reason}")
