"""Published embedding models, as a user loads them, against the libraries they were made for."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from support import peer
from support.hf_bert import encoded_by_transformers
from support.shared_data import REPOSITORY
from support.texts import PROSE, VARIED
from surefoot import Llama
from surefoot.errors import DownloadError

REPO = "sentence-transformers/all-MiniLM-L6-v2"
GRANITE, GEMMA = "ibm-granite/granite-embedding-small-english-r2", "google/embeddinggemma-2"
TEXTS = [*VARIED, *PROSE.split("\n\n"), PROSE[:1800]]
LONG = "\n".join([PROSE, *VARIED, PROSE])[:4500]  # No token's window holds it all.

_SENTENCE_TRANSFORMERS = """
import json, sys
sys.path.append(sys.argv[1])
from sentence_transformers import SentenceTransformer
model = SentenceTransformer(sys.argv[2], device="cpu", model_kwargs={"dtype": "float32"})
model.max_seq_length = max(model.max_seq_length, 512)
print(json.dumps(model.encode(json.load(sys.stdin), batch_size=1).tolist()))
"""


def loaded(repo, **options):
    try:
        return Llama.from_pretrained(repo, embedding=True, device="cpu", **options)
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")


@pytest.fixture(scope="module")
def embeddings():
    return np.array(loaded(REPO).embed(TEXTS, normalize=True))


def lowest_cosine(ours, theirs):
    return ((ours * theirs).sum(1) / np.linalg.norm(theirs, axis=1)).min()


def test_against_transformers(embeddings):
    _, states = encoded_by_transformers(REPO, TEXTS)
    assert lowest_cosine(embeddings, np.array([each.mean(0) for each in states])) > 0.999


def by_sentence_transformers(repo, texts):
    """It gets a folder of its own, as transformers starts more slowly where scikit-learn is."""
    folder = REPOSITORY / "build" / "sentence-transformers"
    if not (folder / "sentence_transformers").is_dir():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
        subprocess.run([*install, "scikit-learn"], check=True)
        subprocess.run([*install, "--no-deps", "sentence-transformers>=6,<7"], check=True)
    command = [sys.executable, "-c", _SENTENCE_TRANSFORMERS, folder, repo]
    output = subprocess.check_output(command, input=json.dumps(texts), text=True)
    return np.array(json.loads(output))


@pytest.mark.full
def test_against_sentence_transformers(embeddings):
    assert lowest_cosine(embeddings, by_sentence_transformers(REPO, TEXTS)) > 0.999


def assert_near(repo, texts, theirs, capsys, **options):
    cosines = {}
    for weight_format in ("q8_0", "f16"):
        with loaded(repo, weight_format=weight_format) as llm:
            ours = np.array(llm.embed(texts, normalize=True, **options))
        cosines[weight_format] = float(lowest_cosine(ours, theirs))
    with capsys.disabled():
        print(f"\n{repo}, the lowest cosines: {cosines}")
    assert cosines["q8_0"] > 0.999
    assert cosines["f16"] > 0.99999


def require(repo):
    loaded(repo).close()


@pytest.mark.full
def test_a_dense_module(capsys):
    require(repo := "sentence-transformers/distiluse-base-multilingual-cased-v2")
    assert_near(repo, TEXTS, by_sentence_transformers(repo, TEXTS), capsys)


@pytest.mark.full
def test_modernbert(capsys):
    require(repo := GRANITE)
    assert_near(repo, [*TEXTS, LONG], by_sentence_transformers(repo, [*TEXTS, LONG]), capsys)


@pytest.mark.full
def test_embeddinggemma_2(capsys):
    """sentence-transformers would need torchvision for it."""
    require(repo := GEMMA)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    towers = {"vision_config": None, "audio_config": None}
    model = transformers.AutoModel.from_pretrained(repo, dtype=torch.float32, **towers)
    texts = [*TEXTS, LONG]
    ids = [tokenizer(f"task: search result | query: {text}").input_ids for text in texts]
    assert len(ids[-1]) > 2 * model.config.text_config.sliding_window + 1
    with torch.no_grad():
        theirs = [model(torch.tensor([each])).last_hidden_state[0].mean(0) for each in ids]
    assert_near(repo, texts, torch.stack(theirs).numpy(), capsys, prompt_name="query")


@pytest.mark.full
@pytest.mark.parametrize("repo", [GRANITE, GEMMA])
def test_a_file_from_llama_cpps_converter(repo, tmp_path):
    texts = [*VARIED, "Cafe\u0301 and        spaces\n\n\tand tabs"]
    with loaded(repo, weight_format="f16") as llm:
        expected = np.array(llm.embed(texts, normalize=True))
    peer.convert_published(Path(snapshot_download(repo)), path := tmp_path / "theirs.gguf", "f16")
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    with Llama(path, device="cpu") as llm:
        for text in texts:
            assert llm.tokenize(text.encode(), special=True) == tokenizer(text).input_ids
        assert lowest_cosine(np.array(llm.embed(texts, normalize=True)), expected) > 0.99999
    path.unlink()
