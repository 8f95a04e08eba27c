"""all-MiniLM-L6-v2, as a user loads it, against the libraries that it was published for."""

import json
import subprocess
import sys

import numpy as np
import pytest

from support.hf_bert import encoded_by_transformers
from support.shared_data import REPOSITORY
from support.texts import PROSE, VARIED
from surefoot import Llama
from surefoot.errors import DownloadError

REPO = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [*VARIED, *PROSE.split("\n\n"), PROSE[:1800]]

_SENTENCE_TRANSFORMERS = """
import json, sys
sys.path.append(sys.argv[1])
from sentence_transformers import SentenceTransformer
model = SentenceTransformer(sys.argv[2], device="cpu")
model.max_seq_length = 512
print(json.dumps(model.encode(json.load(sys.stdin)).tolist()))
"""


@pytest.fixture(scope="module")
def embeddings():
    try:
        llm = Llama.from_pretrained(REPO, embedding=True, device="cpu")
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")
    return np.array(llm.embed(TEXTS, normalize=True))


def lowest_cosine(ours, theirs):
    return ((ours * theirs).sum(1) / np.linalg.norm(theirs, axis=1)).min()


def test_against_transformers(embeddings):
    _, states = encoded_by_transformers(REPO, TEXTS)
    assert lowest_cosine(embeddings, np.array([each.mean(0) for each in states])) > 0.999


@pytest.mark.full
def test_against_sentence_transformers(embeddings):
    """It gets a folder of its own, as transformers starts more slowly where scikit-learn is."""
    folder = REPOSITORY / "build" / "sentence-transformers"
    if not (folder / "sentence_transformers").is_dir():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
        subprocess.run([*install, "scikit-learn"], check=True)
        subprocess.run([*install, "--no-deps", "sentence-transformers>=6,<7"], check=True)
    command = [sys.executable, "-c", _SENTENCE_TRANSFORMERS, folder, REPO]
    output = subprocess.check_output(command, input=json.dumps(TEXTS), text=True)
    assert lowest_cosine(embeddings, np.array(json.loads(output))) > 0.999
