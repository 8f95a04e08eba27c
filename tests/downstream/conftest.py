"""Packages written for llama-cpp-python, unmodified, on real models.

They have an environment of their own, so only scripts/test-downstream collects these tests.
"""

import os

import pytest

import surefoot
from surefoot.store import convert_model

if os.environ.get("SUREFOOT_DOWNSTREAM"):
    # Before the packages are imported: none of them may report to its makers.
    os.environ.update(
        DO_NOT_TRACK="1",
        HAYSTACK_TELEMETRY_ENABLED="false",
        HF_HUB_DISABLE_TELEMETRY="1",
        LANGCHAIN_TRACING_V2="false",
        LANGSMITH_TRACING="false",
    )
    surefoot.install_as_llama_cpp()
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def chat_path():
    return str(convert_model("HuggingFaceTB/SmolLM2-360M-Instruct", progress=False))


@pytest.fixture(scope="session")
def embedder_path():
    repo = "sentence-transformers/all-MiniLM-L6-v2"
    return str(convert_model(repo, weight_format="f16", progress=False))


@pytest.fixture(scope="module")
def llama(chat_path):
    from llama_cpp import Llama

    with Llama(chat_path, n_ctx=1024) as model:
        yield model
