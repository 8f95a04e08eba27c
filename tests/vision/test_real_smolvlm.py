"""A real model that can see: by its name, and as llama.cpp's converter writes it."""

import importlib.metadata
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from seeing_checks import LAST, seen, seen_by_the_peer

from support import peer
from support.hf_family import CACHE, digest, kept
from support.hf_vision import Answer
from support.pictures import asking, words
from support.replies import text_of
from support.tolerances import PEER_TOLERANCE, TOLERANCE, distance, usual_distance
from surefoot import Llama
from surefoot.errors import DownloadError
from surefoot.store import convert_model

pytestmark = pytest.mark.full

REPO = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What does the sign say?"
SOURCES = ["ours f16", "ours q8_0", "llama.cpp f16", "llama.cpp q8_0"]


@pytest.fixture(scope="module")
def checkpoint():
    try:
        convert_model(REPO, progress=False)
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")
    patterns = ["*.json", "merges.txt", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(REPO, allow_patterns=patterns))


@pytest.fixture(scope="module")
def model_from(checkpoint):
    """The projector is not named: it is in the cache, or beside the model."""

    def path(source):
        converter, weight_format = source.split()
        if converter == "ours":
            return convert_model(REPO, weight_format=weight_format, progress=False)

        def build(draft):
            draft.mkdir()
            for name, *options in (["SmolVLM.gguf"], ["mmproj-SmolVLM.gguf", "--mmproj"]):
                peer.convert_published(checkpoint, draft / name, weight_format, *options)

        key = digest(checkpoint.name, peer.converter_version(), weight_format)
        return kept(CACHE / f"smolvlm-{key}", build) / "SmolVLM.gguf"

    return path


@pytest.fixture(scope="module")
def about_a_file(checkpoint, tmp_path_factory):
    """Messages that name a JPEG of four tiles and an overview, and transformers' answer."""
    path = tmp_path_factory.mktemp("sign") / "sign.jpg"
    words("MOUNTAIN GOAT", 900, 190).save(path)
    part = {"type": "image_url", "image_url": {"url": str(path)}}
    messages = [{"role": "user", "content": [part, {"type": "text", "text": QUESTION}]}]

    def build(draft):
        from support.hf_vision_building import answer_of, published_idefics3

        draft.mkdir()
        answer = answer_of(*published_idefics3(checkpoint), messages)
        np.savez(draft / "answer.npz", **answer._asdict())

    version = importlib.metadata.version("transformers")
    key = digest(checkpoint.name, path.read_bytes(), QUESTION, version)
    return messages, Answer(**np.load(kept(CACHE / f"smolvlm-{key}", build) / "answer.npz"))


def reading(llm, messages):
    return text_of(llm.create_chat_completion(messages, temperature=0, max_tokens=24)).upper()


def test_its_name_is_enough(checkpoint):
    with Llama(REPO, device="cpu") as llm:
        assert "OPEN TODAY" in reading(llm, [asking(words("OPEN TODAY", 800, 200), QUESTION)])


@pytest.mark.parametrize("source", SOURCES)
def test_it_reads_words(model_from, source):
    with Llama(model_from(source), device="cpu", image_max_tokens=64) as llm:
        for text in ("HELLO WORLD", "PURPLE ELEPHANT", "4721", "Exit"):
            assert text.upper() in reading(llm, [asking(words(text, 512, 512), QUESTION)])


@pytest.mark.parametrize("source", ["ours f16", "llama.cpp f16"])
def test_logits_are_those_of_transformers(model_from, about_a_file, source):
    messages, expected = about_a_file
    tokens, logits = seen(model_from(source), messages, n_threads=None)
    np.testing.assert_array_equal(tokens, expected.input_ids)
    assert distance(logits, expected.logits) < TOLERANCE


def test_the_peer_agrees(model_from):
    # The text comes first, since its handler would put a space before a picture.
    messages = [asking("Look:", words("MOUNTAIN GOAT", 2048, 512), QUESTION)]

    def ours_and_theirs(model):
        mmproj = model.with_name(f"mmproj-{model.name}")
        _, ours = seen(model, messages, n_threads=None)
        return ours[-LAST:], seen_by_the_peer(model, mmproj, messages)

    exact, theirs = ours_and_theirs(model_from("llama.cpp f16"))
    assert distance(exact, theirs) < PEER_TOLERANCE
    # In 8 bits each rounds in its own way, so both are held against the F16 files.
    ours, theirs = ours_and_theirs(model_from("llama.cpp q8_0"))
    assert usual_distance(ours, exact) < 1.15 * usual_distance(theirs, exact)
