"""llama-cpp-python embeds as Surefoot does, from the files of either."""

import numpy as np
import pytest

from support.peer import in_peer, quantize
from support.texts import PROSE
from support.tiny_bert import TinyBert
from support.tiny_gguf import Shape
from surefoot import Llama
from surefoot.store import convert_model

pytestmark = pytest.mark.full

TEXTS = PROSE.split("\n\n")


def embed_each(Llama, path, texts, options):
    llm = Llama(str(path), embedding=True, verbose=False, n_threads=1, n_threads_batch=1, **options)
    return [(llm.tokenize(text.encode()), llm.embed(text, normalize=True)) for text in texts]


def assert_alike(path, lowest_cosine, **options):
    ours = embed_each(Llama, path, TEXTS, options)
    theirs = in_peer(embed_each, path, TEXTS, options)
    for (our_ids, our_vector), (ids, vector) in zip(ours, theirs, strict=True):
        assert our_ids == ids
        assert np.shape(our_vector) == np.shape(vector)
        assert np.multiply(our_vector, vector).sum(-1).min() > lowest_cosine


@pytest.fixture(scope="module")
def minilm_f16():
    repo = "sentence-transformers/all-MiniLM-L6-v2"
    return convert_model(repo, weight_format="f16", progress=False)


@pytest.mark.parametrize("pooling", [-1, 0, 2, 3])
def test_a_converted_encoder(minilm_f16, pooling):
    assert_alike(minilm_f16, 0.9999, pooling_type=pooling)


@pytest.mark.parametrize("mix", ["Q8_0", "Q4_K_M"])
def test_an_encoder_that_llama_cpp_quantized(minilm_f16, tmp_path, mix):
    assert_alike(quantize(minilm_f16, tmp_path / "quantized.gguf", mix), 0.999)


def test_joined_queries_keys_and_values(tmp_path):
    assert_alike(TinyBert("F32", Shape()).join_qkv().write(tmp_path / "joined.gguf"), 0.9999)


@pytest.mark.parametrize("options", [{"pooling_type": 3}, {"pooling_type": 1, "attention_type": 1}])
def test_a_decoder(smollm_f16, options):
    assert_alike(smollm_f16, 0.9999, **options)
