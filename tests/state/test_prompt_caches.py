"""`LlamaRAMCache` and `LlamaDiskCache`."""

import os
import pickle
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import diskcache
import pytest

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.replies import VISIBLE, text_of
from support.scheduling import record_batches
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import CacheWarning, InvalidArgumentError, StorageError
from surefoot.llama_cache import BaseLlamaCache, LlamaDiskCache, LlamaRAMCache

FIRST, SECOND, THIRD = (random_tokens(300, seed) for seed in range(3))
OPTIONS = {"max_tokens": 5, "seed": 1, "logit_bias": VISIBLE}


@pytest.fixture(params=["ram", "disk"])
def make_cache(request, tmp_path):
    if request.param == "ram":
        return LlamaRAMCache
    return lambda **options: LlamaDiskCache(tmp_path, **options)


@pytest.fixture
def evaluated(tiny_path, monkeypatch):
    """How many of a prompt's tokens a new model evaluates, given a cache. Checks its answer too."""

    def count(cache, prompt, path=tiny_path, **options):
        expected = text_of(Llama(path, device="cpu", **options)(prompt, **OPTIONS))
        llm = Llama(path, device="cpu", **options)
        llm.set_cache(cache)
        with monkeypatch.context() as patch:
            batches = record_batches(patch)
            assert text_of(llm(prompt, **OPTIONS)) == expected
        return len(prompt) - batches[0][0][2]

    return count


def test_the_longest_prefix_is_found_and_kept(make_cache, evaluated):
    cache = make_cache()
    assert [evaluated(cache, prompt) for prompt in (FIRST, FIRST[:100] + SECOND)] == [300, 300]
    assert evaluated(cache, FIRST[:100] + SECOND[:150] + [1] * 7) == 7
    assert [evaluated(cache, FIRST) for _ in range(2)] == [1, 1]
    assert evaluated(cache, FIRST[:2] + THIRD) == 302, "Two tokens are not worth loading 300"


def test_conversations_in_turn(make_cache, tiny_path, monkeypatch):
    llm = Llama(tiny_path, device="cpu", speculate=False)
    llm.set_cache(make_cache())
    talks = [FIRST.copy(), SECOND.copy()]
    batches = record_batches(monkeypatch)
    for stream in (False, True, False):
        for talk in talks:
            text_of(llm(talk, stream=stream, **OPTIONS))
            talk[:] = [*llm.eval_tokens, 1, 2, 3]
    assert sum(map(len, batches)) == 2 * (300 + 4 + 2 * (3 + 4))


def test_models_and_settings_do_not_mix(make_cache, evaluated, tmp_path):
    cache = make_cache()
    other = TinyModel("F32", SMALL, seed=1).write(tmp_path / "other.gguf")
    for expected in (300, 1):
        assert evaluated(cache, FIRST) == expected
        assert evaluated(cache, FIRST, other) == expected
        assert evaluated(cache, FIRST, rope_freq_scale=0.5) == expected


def test_logits_all_takes_only_a_state_with_all_logits(make_cache, evaluated, tiny_path):
    cache = make_cache()
    evaluated(cache, FIRST)
    assert evaluated(cache, FIRST, logits_all=True) == 300
    llm = Llama(tiny_path, device="cpu", logits_all=True)
    llm.set_cache(cache)
    llm(FIRST, max_tokens=1)
    assert_same_bits(llm.scores, logits_of(open_context(tiny_path), FIRST))


def test_as_a_mapping(make_cache, llm):
    cache = make_cache()
    llm.eval(FIRST)
    cache[FIRST] = state = llm.save_state()
    assert FIRST[:3] in cache
    assert SECOND not in cache
    assert [] not in cache
    found = cache[(*FIRST[:9], 1)]
    assert (found.llama_state, found.seed, found.n_tokens) == (state.llama_state, state.seed, 300)
    assert_same_bits(found.scores, state.scores)
    assert cache.cache_size > state.llama_state_size
    with pytest.raises(KeyError):
        cache[SECOND]


def test_the_least_recently_used_goes(make_cache, llm):
    llm.eval(FIRST)
    state = llm.save_state()
    cache = make_cache(capacity_bytes=int(8.5 * state.llama_state_size))
    for token in range(20):
        cache[[token]] = state
        cache[[0]]
        assert cache.cache_size <= cache.capacity_bytes
    kept = [token for token in range(20) if [token] in cache]
    assert len(kept) >= 6
    assert kept == [0, *range(21 - len(kept), 20)]


def test_a_state_beyond_the_capacity_is_left_out(make_cache, evaluated):
    cache = make_cache(capacity_bytes=1000)
    assert [evaluated(cache, FIRST) for _ in range(2)] == [300, 300]


def test_threads_and_batches_share_it(make_cache, llm, tiny_path):
    prompts = [prompt[:length] for length in (100, 200, 300) for prompt in (FIRST, SECOND, THIRD)]
    expected = [text_of(llm(prompt, **OPTIONS)) for prompt in prompts]
    llm.set_cache(cache := make_cache())
    assert list(map(text_of, llm.batch(prompts, **OPTIONS))) == expected
    assert [cache[prompt].n_tokens for prompt in prompts[6:]] == [304] * 3
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda p: text_of(llm(p, **OPTIONS)), prompts * 3)) == expected * 3


class LastState(BaseLlamaCache):
    state, cache_size = None, 0

    def __getitem__(self, key):
        if self.state is None:
            raise KeyError(key)
        return self.state

    def __contains__(self, key):
        return self.state is not None

    def __setitem__(self, key, value):
        self.state = value


def test_a_cache_of_the_callers(evaluated, tmp_path):
    cache = LastState()
    assert [evaluated(cache, FIRST) for _ in range(2)] == [300, 1]
    assert evaluated(cache, FIRST, TinyModel("F32", SMALL, seed=1).write(tmp_path / "m")) == 300


def test_what_is_no_cache(llm):
    with pytest.raises(InvalidArgumentError, match="LlamaRAMCache"):
        llm.set_cache({})


def test_another_process_finds_it(tmp_path, tiny_path, evaluated):
    program = f"""
import surefoot.llama_cache
llm = surefoot.Llama({str(tiny_path)!r}, device="cpu")
llm.set_cache(surefoot.llama_cache.LlamaDiskCache({str(tmp_path)!r}))
llm({FIRST}, max_tokens=1)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert evaluated(pickle.loads(pickle.dumps(LlamaDiskCache(tmp_path))), FIRST) == 1


@pytest.mark.parametrize("files", ["*.val", "cache.db*", "*.*"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:50], lambda data: data[::-1], lambda data: b"", lambda data: None],
    ids=["cut", "garbled", "empty", "deleted"],
)
def test_damage_is_a_miss_and_heals(tmp_path, evaluated, files, damage):
    evaluated(cache := LlamaDiskCache(tmp_path), FIRST)
    cache._store.close()
    for path in list(tmp_path.rglob(files)):
        data = damage(path.read_bytes())
        path.unlink() if data is None else path.write_bytes(data)
    assert [evaluated(LlamaDiskCache(tmp_path), FIRST) for _ in range(2)] == [300, 1]


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(tmp_path, evaluated):
    evaluated(cache := LlamaDiskCache(tmp_path), FIRST)
    witness = MakesFolder(tmp_path / "unpickled")
    for folder in (tmp_path, cache._folder):
        with diskcache.Cache(folder) as planted:
            for key in [*planted, (witness,), tuple(FIRST), "text", b"short"]:
                planted[key] = witness
    assert [evaluated(LlamaDiskCache(tmp_path), FIRST) for _ in range(2)] == [300, 1]
    assert not os.path.exists(witness.path)
    assert len(diskcache.Cache(tmp_path)) == 4, "llama-cpp-python's entries are left alone"


def test_an_index_cannot_name_a_file_outside(tmp_path, evaluated):
    evaluated(cache := LlamaDiskCache(tmp_path), FIRST)
    (outside := tmp_path / "precious").write_text("!")
    with closing(sqlite3.connect(cache._folder / "cache.db")) as index, index:
        index.execute("UPDATE Cache SET filename = '../precious'")
    assert evaluated(cache, FIRST) == 300
    assert outside.exists()


def test_a_full_disk_warns_and_the_reply_stands(tmp_path, evaluated, monkeypatch):
    def no_room(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(diskcache.Disk, "_write", no_room)
    with pytest.warns(CacheWarning, match="No space left"):
        evaluated(LlamaDiskCache(tmp_path), FIRST)


def test_a_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="Cannot use the cache in"):
        LlamaDiskCache(tmp_path / "file")
