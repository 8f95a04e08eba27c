"""Saved states and prompt caches tell pictures apart, and can evaluate them again."""

import dataclasses
import pickle
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

from support.decoding import assert_same_bits
from support.seeing import (
    REPLY,
    about,
    chat_logits,
    record_calls,
    record_tiles,
    seeing,
    seeing_files,
)
from support.sizes import full
from surefoot import Llama, LlamaDiskCache, LlamaRAMCache
from surefoot.errors import InvalidArgumentError, SavedStateError, SurefootError
from surefoot.state import container

KINDS = ["gemma3", "qwen3vl", full("idefics3"), full("pixtral")]


def state_after(family, messages):
    llm = seeing(family)
    llm.create_chat_completion(messages, **REPLY)
    state = llm.save_state()
    llm.eval([65, 66])
    return pickle.loads(pickle.dumps(state)), llm.scores[-1]


@pytest.mark.parametrize("family", KINDS)
def test_a_state_spares_its_own_picture_and_no_other(family, monkeypatch, tmp_path):
    state, _ = state_after(family, about(0))
    expected = [chat_logits(seeing(family), about(seed, "Why?")) for seed in (0, 1)]
    model, _ = (shutil.copy(path, tmp_path) for path in seeing_files(family))
    llm, tiles = Llama(model, device="cpu"), record_tiles(monkeypatch)
    for seed in (0, 1):
        llm.load_state(state)
        assert_same_bits(chat_logits(llm, about(seed, "Why?")), expected[seed])
        assert bool(tiles) == bool(seed)


@pytest.mark.parametrize("family", KINDS)
def test_a_state_brings_its_pictures_for_when_its_cache_is_lost(family):
    state, expected = state_after(family, about())
    llm = seeing(family)
    llm.load_state(state)
    llm.load_state(llm.save_state())
    llm.core_model.scheduler.default.evict()
    llm.eval([65, 66])
    assert_same_bits(llm.scores[-1], expected)

    wide = seeing(family, logits_all=True)  # The state lacks the logits that this keeps.
    wide.load_state(state)
    wide.eval([65, 66])
    assert_same_bits(wide.scores[-1], expected)


def test_another_projector_neither_reuses_nor_encodes_a_states_picture():
    state, _ = state_after("mlp", about())
    mmproj = seeing_files("mlp", tower_seed=1)[1]
    expected, llm = chat_logits(seeing("mlp", mmproj=mmproj), about()), seeing("mlp", mmproj=mmproj)
    llm.load_state(state)
    assert_same_bits(chat_logits(llm, about()), expected)
    llm.load_state(state)
    llm.core_model.scheduler.default.evict()
    with pytest.raises(SavedStateError, match="another projector"):
        llm.eval([65])


def test_a_states_text_may_be_changed_but_its_picture_not_cut():
    state, _ = state_after("gemma3", about(question="One?"))
    llm = seeing("gemma3")
    expected = chat_logits(llm, about(question="Two?"), logit_bias={}, max_tokens=1)[0]
    ids, span = llm.input_ids, llm.core_model.scheduler.default.spans[0]
    llm.reset()
    llm.load_state(dataclasses.replace(state, input_ids=ids, n_tokens=len(ids)))
    assert llm.sample(temp=0) == expected.argmax()
    assert_same_bits(llm.scores[-1], expected)
    for changed in (ids[: span.end - 1], ids[1:]):
        with pytest.raises(InvalidArgumentError, match="stand for a picture"):
            llm.load_state(dataclasses.replace(state, input_ids=changed, n_tokens=len(changed)))
    llm.load_state(dataclasses.replace(state, n_tokens=span.start))
    assert llm.eval_tokens == ids[: span.start].tolist()


def test_only_a_state_with_pictures_has_the_newer_format():
    chats = [{"role": "user", "content": "Hi"}], about()
    assert [state_after("mlp", each)[0].llama_state[4] for each in chats] == [1, 2]


@pytest.mark.parametrize("count", [60, full(3000)])
def test_damaged_pictures_work_or_raise_a_typed_error(count):
    state, _ = state_after("qwen3vl", about())
    *sections, pictures = container.unpack(b"SFST", state.llama_state, 3, 4)
    llm, rng, refused = seeing("qwen3vl"), random.Random(0), 0
    for _ in range(count):
        damaged = bytearray(pictures)
        damaged[rng.randrange(48)] = rng.choice([0, 1, 2, 5, 7, 128, 255])
        data = container.pack(b"SFST", *sections, bytes(damaged), version=2)
        try:
            llm.load_state(dataclasses.replace(state, llama_state=data))
            llm.core_model.scheduler.default.evict()
            llm.eval([65])
            assert np.isfinite(llm.scores[-1]).all()
        except SurefootError:
            refused += 1
    assert 0 < refused < count


@pytest.mark.parametrize("family", KINDS)
@pytest.mark.parametrize("kind", ["ram", "disk"])
def test_a_cache_tells_pictures_apart(family, kind, tmp_path, monkeypatch):
    cache = LlamaRAMCache() if kind == "ram" else LlamaDiskCache(tmp_path)
    expected = [chat_logits(seeing(family), about(seed)) for seed in range(3)]
    (first := seeing(family)).set_cache(cache)
    for seed in (0, 1):
        first.create_chat_completion(about(seed), **REPLY)
    (llm := seeing(family)).set_cache(cache)
    calls = record_calls(monkeypatch)
    for seed in range(3):
        assert_same_bits(chat_logits(llm, about(seed)), expected[seed])
        assert any(images for _, images in calls) == (seed == 2)


@pytest.mark.full
def test_a_cache_on_disk_serves_another_process(tmp_path, monkeypatch):
    program = f"""
from surefoot import Llama, LlamaDiskCache
llm = Llama({str(seeing_files()[0])!r}, device="cpu")
llm.set_cache(LlamaDiskCache({str(tmp_path)!r}))
llm.create_chat_completion({about()!r}, max_tokens=1)
"""
    subprocess.run([sys.executable], input=program, text=True, check=True, timeout=120)
    expected, llm = chat_logits(seeing(), about(question="Why?")), seeing()
    llm.set_cache(LlamaDiskCache(tmp_path))
    tiles = record_tiles(monkeypatch)
    assert_same_bits(chat_logits(llm, about(question="Why?")), expected)
    assert not tiles
