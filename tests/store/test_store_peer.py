"""Every family's conversion, held against that of llama.cpp's converter."""

import numpy as np
import pytest
from store_checks import Contents

from support.hf_families import FAMILIES, peer_ggufs

pytestmark = pytest.mark.full

# llama.cpp's converter drops the pooler, without which a reranker's scores are wrong.
ONLY_OURS = {"bert-reranker": {"cls.weight", "cls.bias"}}


@pytest.fixture(scope="module")
def theirs():
    predicting = [name for name in FAMILIES if name.startswith("qwen35")]
    others = [name for name in FAMILIES if name not in predicting]
    paths = peer_ggufs([FAMILIES[name] for name in predicting], "--no-mtp")
    paths += peer_ggufs([FAMILIES[name] for name in others])
    return dict(zip(predicting + others, paths, strict=True))


def assumed_by_readers(file):
    """The keys that a file may leave out, and their values then."""
    settings = file.settings
    filling = settings["embedding_length"] // settings["attention.head_count"]
    head_size = settings.get("attention.key_length", filling)
    return {
        "vocab_size": len(file.tensors["token_embd.weight"]),
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "rope.dimension_count": head_size,
        "rope.freq_base": 10_000,
    }


@pytest.mark.parametrize("name", FAMILIES)
def test_tensors_and_metadata_are_those_of_llama_cpp(name, theirs, tmp_path):
    ours, expected = Contents(FAMILIES[name].gguf(tmp_path)), Contents(theirs[name])
    assert ours.metadata["general.architecture"] == expected.metadata["general.architecture"]

    assert ours.tensors.keys() == expected.tensors.keys() | ONLY_OURS.get(name, set())
    for key, values in expected.tensors.items():
        assert ours.types[key] == expected.types[key], key
        # NumPy and torch round an exponential or a power differently.
        rounding = 1e-6 if key.endswith(("ssm_a", "rope_freqs.weight")) else 0
        np.testing.assert_allclose(ours.tensors[key], values, rounding, err_msg=key, strict=True)

    assumed = assumed_by_readers(expected)
    if name == "bert-reranker":
        assumed["pooling_type"] = 4  # llama.cpp takes it from the command line.
    assert assumed | ours.settings == assumed | expected.settings
    assert ours.settings.keys() >= expected.settings.keys()
    for key in expected.settings:
        full_key = f"{FAMILIES[name].architecture}.{key}"
        assert ours.metadata_types[full_key] == expected.metadata_types[full_key], key
