"""llama-cpp-python's own tests, unchanged, through `install_as_llama_cpp()`."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.hf_families import FAMILIES
from support.shared_data import llama_cpp_source
from surefoot.store import convert_model

pytestmark = pytest.mark.full

_C_API = "builds a model, a context and a sampler from llama.cpp's C API"
_MAMBA = "needs Mamba, which the engine does not run"
_COUNTS_CALLS = "counts the calls to load_state, which a prompt cache does not make here"

# docs/migrating.md lists these too.
NOT_PASSING = {
    "test_real_model": _C_API,
    "test_recurrent_model_prompt_cache_reset": _MAMBA,
}


def test_all_pass_but_those_listed(tmp_path, smollm_f16):
    # Theirs are GGUF files that not every mirror of the hub has, or of other architectures.
    models = {
        "lmstudio-community/Qwen3.5-0.8B-GGUF": smollm_f16,
        "ggml-org/models": smollm_f16,
        "tiiuae/Falcon-H1-Tiny-90M-Instruct-GGUF": FAMILIES["qwen35"].gguf(tmp_path),
        "CompendiumLabs/bge-small-en-v1.5-gguf": convert_model(
            "sentence-transformers/all-MiniLM-L6-v2", weight_format="f16", progress=False
        ),
    }
    program, report = Path(__file__).with_name("run_their_tests.py"), tmp_path / "report.xml"
    command = [sys.executable, "-B", program, json.dumps(models, default=str), report]
    subprocess.run(command, cwd=llama_cpp_source().parents[1], check=True)
    cases = list(ElementTree.parse(report).iter("testcase"))
    unpassed = {case.get("name") for case in cases if len(case)}
    assert unpassed == NOT_PASSING.keys()
    assert len(cases) > 25
