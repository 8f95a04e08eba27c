"""What version 0.1 stored still loads."""

import pickle
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from released_states import TOKENS, cases, unpacked, write_files

from support.scheduling import record_batches
from surefoot import Llama
from surefoot.errors import SavedStateError
from surefoot.llama_cache import LlamaDiskCache


@pytest.fixture(params=list(cases()))
def case(request):
    return cases()[request.param]


def assert_goes_on_rightly(llm, keywords):
    """Not to the bit, since the record may be from other kernels."""
    fresh = Llama(**keywords)
    fresh.eval(llm.eval_tokens)
    np.testing.assert_allclose(llm.scores[-1], fresh.scores[-1], atol=0.01 * fresh.scores[-1].std())


def test_the_record_has_both_versions_of_an_exported_sequence():
    states = [pickle.loads(unpacked(case["state"])).llama_state for case in cases().values()]
    versions = {struct.unpack_from("<I", state, state.index(b"SFSQ") + 4)[0] for state in states}
    assert versions == {1, 2}


def test_a_state(case, tmp_path, monkeypatch):
    llm, batches = Llama(**(keywords := write_files(case, tmp_path))), record_batches(monkeypatch)
    llm.load_state(state := pickle.loads(unpacked(case["state"])))
    llm.eval([60])
    assert (llm.eval_tokens, list(map(len, batches))) == ([*TOKENS, 60], [1])
    assert_goes_on_rightly(llm, keywords)
    with pytest.raises(SavedStateError, match="another model"):
        Llama(**keywords | {"rope_freq_scale": 0.25}).load_state(state)


def test_a_disk_cache(case, tmp_path, monkeypatch):
    (tmp_path / "surefoot-v1").mkdir()
    with closing(sqlite3.connect(tmp_path / "surefoot-v1" / "cache.db")) as index:
        index.executescript(unpacked(case["index"]).decode())
    llm, batches = Llama(**(keywords := write_files(case, tmp_path))), record_batches(monkeypatch)
    llm.set_cache(LlamaDiskCache(tmp_path))
    llm([*TOKENS, 60], max_tokens=1)
    assert list(map(len, batches)) == [1]
    assert_goes_on_rightly(llm, keywords)
