"""ms-marco-MiniLM-L6-v2, as a user loads it, against transformers."""

import numpy as np
import pytest
import torch
import transformers

from support.texts import PROSE, VARIED
from surefoot import Llama
from surefoot.errors import DownloadError, TruncationWarning

REPO = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
DOCUMENTS = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 km².",
    "Berlin is well known for its museums.",
    "About nine million people live in London.",
    *(text for text in VARIED[:8] if text),
    "Berlin has 3.7 million inhabitants. " + PROSE * 3,
]


def load(weight_format):
    try:
        return Llama.from_pretrained(REPO, weight_format=weight_format, device="cpu")
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")


@pytest.fixture(scope="module")
def expected():
    load("f16")
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPO)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(REPO).eval()
    pairs = [tokenizer(QUERY, text, truncation=True, return_tensors="pt") for text in DOCUMENTS]
    with torch.no_grad():
        return np.array([model(**pair).logits.item() for pair in pairs])


@pytest.mark.parametrize(("weight_format", "tolerance"), [("f16", 0.02), ("q8_0", 0.2)])
def test_against_transformers(expected, weight_format, tolerance):
    """The scores span about 20."""
    with pytest.warns(TruncationWarning, match="1 of"):
        scores = load(weight_format).rank(QUERY, DOCUMENTS, truncate=True)
    assert np.abs(scores - expected).max() < tolerance
