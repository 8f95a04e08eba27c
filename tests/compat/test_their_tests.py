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

# docs/migrating.md gives these reasons too.
NOT_PASSING = {
    "test_real_model": "It makes a model, a context and a sampler through llama.cpp's C API",
    "test_ram_cache_exact_prompt_hit": "It counts calls to load_state, which a cache hit is not",
    "test_hf_tokenizer_config_str": "It expects an EOS that ends the reply before it has begun",
    "recurrent_model": "It needs the mamba architecture, which the engine does not run",
}


def test_all_pass_but_those_listed(tmp_path, smollm_f16):
    # Theirs are GGUF files that not every mirror of the hub has, or of other architectures.
    models = {
        "lmstudio-community/Qwen3.5-0.8B-GGUF": convert_model(
            "HuggingFaceTB/SmolLM2-360M-Instruct", progress=False
        ),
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
    names = {case.get("name") for case in cases}
    assert unpassed == {name for name in names if any(part in name for part in NOT_PASSING)}
    assert len(cases) > 25
