"""`type_k` and `type_v`."""

import pytest

from support.numpy_llama import mean_kl
from support.scoring import TOKENS, scores_of
from support.tiny_gguf import TinyModel
from surefoot import GGML_TYPE_F16, GGML_TYPE_Q8_0, Llama


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return TinyModel().write(tmp_path_factory.mktemp("cache") / "model.gguf")


def cache_bytes(path, **options):
    llm = Llama(path, device="cpu", **options)
    llm.eval(TOKENS * 12)
    return llm.placement[0].cache_bytes


def test_each_q8_0_half_is_smaller_and_close(path):
    sizes = [cache_bytes(path, type_k=GGML_TYPE_F16, type_v=GGML_TYPE_F16)]
    for names in (["type_k"], ["type_k", "type_v"]):
        options = dict.fromkeys(names, GGML_TYPE_Q8_0)
        assert 0 < mean_kl(scores_of(path), scores_of(path, **options)) < 0.01
        sizes.append(cache_bytes(path, **options))
    assert sizes[0] > sizes[1] > sizes[2]
    assert sizes[2] < 0.6 * sizes[0]
