"""The newest release's converter, so that a change in what it writes is seen here first."""

import re

import pytest
from family_checks import assert_matches_transformers

from support import peer
from support.decoding import open_context
from support.hf_families import FAMILIES, peer_ggufs

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def converted():
    paths = peer_ggufs(list(FAMILIES.values()), release=peer.NEWEST)
    return dict(zip(FAMILIES, paths, strict=True))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_file_from_it(converted, name):
    if FAMILIES[name].gives == "scores":  # The converter drops a part of a reranker's head.
        assert not open_context(converted[name]).has_logits
    else:
        assert_matches_transformers(name, converted[name])


def keys_of(release):
    """All that llama.cpp's loader names."""
    text = (peer.source(release) / "src/llama-arch.cpp").read_text(encoding="utf-8")
    keys = set(re.findall(r'\{ *LLM_KV_\w+, *"([^"]+)"', text))
    assert {"general.architecture", "%s.block_count"} <= keys
    return keys


def test_it_has_no_new_key_that_any_architecture_may_carry():
    """Honour each, or refuse it in models/features.cpp if it changes results. Then move the pin."""
    added = keys_of(peer.NEWEST) - keys_of(peer.PINNED)
    assert not {key for key in added if not key.startswith("%s.")}
