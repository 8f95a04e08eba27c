"""Runs llama-cpp-python and llama.cpp's tools, which live outside the test environment."""

import hashlib
import inspect
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from support.shared_data import llama_cpp_source

# Two releases of llama-cpp-python, each of which holds llama.cpp's source.
PINNED, NEWEST = "pinned", "newest"

_MAIN = """
import pickle, sys
from llama_cpp import Llama
arguments = pickle.load(sys.stdin.buffer)
with open(sys.argv[1], "wb") as result:
    pickle.dump({name}(Llama, *arguments), result)
"""

# The converter knows only published tokenizers, by their hashes, and expects each family's own.
# It would also take transformers' defaults for a sign that a Nemotron has experts.
_CONVERT = """
import json, os, pickle, sys
source, destinations, options = pickle.load(sys.stdin.buffer)
sys.path.insert(0, source)
import convert_hf_to_gguf as converter
from conversion.base import ModelBase, TextModel

def class_for_test_tokenizers(*arguments, find=converter.get_model_class, **keywords):
    found = find(*arguments, **keywords)
    if "Bert" not in found.__name__:
        found.set_vocab = TextModel._set_vocab_gpt2
    return found

def settings(folder, *arguments, load=ModelBase.load_hparams, **keywords):
    saved = json.loads((folder / "config.json").read_text())
    return saved if "hybrid_override_pattern" in saved else load(folder, *arguments, **keywords)

ModelBase.load_hparams = staticmethod(settings)
converter.get_model_class = class_for_test_tokenizers
TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
for folder, destination in destinations.items():
    draft = f"{destination}.draft"
    sys.argv[1:] = [str(folder), "--outtype", "f32", "--outfile", draft, *options]
    converter.main()
    os.replace(draft, destination)
"""

# LLaVA's script takes the tower and the projector apart, from a transformers that nested the tower.
_CONVERT_LLAVA = """
import os, pickle, runpy, sys, tempfile
source, folder, destination = pickle.load(sys.stdin.buffer)
sys.path.insert(0, f"{source}/gguf-py")
import torch, transformers

model = transformers.LlavaForConditionalGeneration.from_pretrained(folder).model
colours = transformers.LlavaImageProcessorPil.from_pretrained(folder)
nested = torch.nn.ModuleDict({"vision_model": model.vision_tower})
transformers.CLIPVisionModel.from_pretrained = lambda _: nested
with tempfile.TemporaryDirectory(dir=destination.parent) as parts:
    model.config.vision_config.vision_feature_layer = model.config.vision_feature_layer
    model.config.vision_config.save_pretrained(parts)
    projector = model.multi_modal_projector.state_dict(prefix="multi_modal_projector.")
    torch.save(projector, f"{parts}/projector")
    sys.argv[1:] = ["-m", parts, "--llava-projector", f"{parts}/projector", "--use-f32"]
    sys.argv += ["--clip-model-is-vision", "--image-mean", *map(str, colours.image_mean)]
    sys.argv += ["--image-std", *map(str, colours.image_std)]
    runpy.run_path(f"{source}/tools/mtmd/legacy-models/convert_image_encoder_to_gguf.py")
    os.replace(f"{parts}/mmproj-model-f32.gguf", destination)
"""


def in_peer(function: Callable[..., Any], *arguments: object) -> Any:
    """Gives `function(llama_cpp.Llama, *arguments)`. The function can use no global names."""
    program = inspect.getsource(function) + _MAIN.format(name=function.__name__)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result")
        _run([_tool("SUREFOOT_PEER_PYTHON"), "-I", "-c", program, result], pickle.dumps(arguments))
        return pickle.loads(result.read_bytes())


def quantize(source: Path, destination: Path, mix: str, *options: str) -> Path:
    try:
        _run([_tool("SUREFOOT_LLAMA_QUANTIZE"), *options, source, destination, mix])
    except AssertionError as error:
        if options or "unknown model architecture" not in str(error):
            raise
        in_peer(_quantize_in_library, source, destination, mix)  # It is newer than the tool.
    return destination


def _quantize_in_library(_, source, destination, mix):
    import os

    import llama_cpp

    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{mix.upper()}")
    assert not llama_cpp.llama_model_quantize(
        os.fsencode(source), os.fsencode(destination), settings
    )


def source(release: str = PINNED) -> Path:
    return llama_cpp_source() if release == PINNED else Path(_tool("SUREFOOT_NEWEST_LLAMA_SOURCE"))


def convert(destinations: dict[Path, Path], *options: str, release: str = PINNED) -> None:
    """Converts checkpoints to F32 with llama.cpp's converter. Decoders must have byte-level BPE."""
    arguments = str(source(release)), destinations, options
    _run([sys.executable, "-I", "-c", _CONVERT], pickle.dumps(arguments))


def convert_published(folder: Path, destination: Path, weight_format: str, *options: str) -> None:
    """The converter as it is, for a checkpoint whose tokenizer it knows."""
    script, output = source() / "convert_hf_to_gguf.py", ["--outfile", destination]
    _run([sys.executable, "-E", script, folder, "--outtype", weight_format, *output, *options])


def convert_llava(folder: Path, destination: Path) -> None:
    """Writes the mmproj of a LLaVA 1.5, for which llama.cpp has a script of its own."""
    arguments = str(source()), folder, destination
    _run([sys.executable, "-I", "-c", _CONVERT_LLAVA], pickle.dumps(arguments))


def converter_version(release: str = PINNED) -> str:
    patterns = ("convert_hf_to_gguf.py", "conversion/*.py", "gguf-py/gguf/*.py")
    sources = sorted(path for pattern in patterns for path in source(release).glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + _CONVERT.encode()).hexdigest()


def _tool(variable: str) -> str:
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def _run(command: list[Any], input: bytes = b"") -> None:
    finished = subprocess.run(command, input=input, capture_output=True)
    assert finished.returncode == 0, finished.stderr.decode(errors="replace")[-2000:]
