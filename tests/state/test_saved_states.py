"""`save_state` and `load_state`."""

import dataclasses
import hashlib
import pickle
import shutil
import struct
import zlib

import numpy as np
import pytest

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.replies import VISIBLE, text_of
from support.scheduling import load_with_least_cache, record_batches
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama, LlamaState
from surefoot.errors import ContextOverflowError, SavedStateError

TOKENS = random_tokens(200)
SAMPLED = {"max_tokens": 20, "logit_bias": VISIBLE}


@pytest.fixture
def context(tiny_path):
    return open_context(tiny_path)


@pytest.fixture
def state(tiny_path):
    with Llama(tiny_path, device="cpu") as llm:
        llm.eval(TOKENS)
        return llm.save_state()


def test_a_state_goes_on_without_evaluating_again(llm, state, context, monkeypatch):
    llm.eval([1, 2, 3])
    batches = record_batches(monkeypatch)
    llm.load_state(pickle.loads(pickle.dumps(state)))
    assert (llm.eval_tokens, state.n_tokens, state.input_ids.tolist()) == (TOKENS, 200, TOKENS)
    before = llm.scores[-1]
    llm.eval([1])
    assert list(map(len, batches)) == [1]
    assert_same_bits(np.array([before, llm.scores[-1]]), logits_of(context, [*TOKENS, 1])[-2:])


@pytest.mark.parametrize("saved_all", [False, True])
@pytest.mark.parametrize("loaded_all", [False, True])
def test_scores_come_back(tiny_path, context, saved_all, loaded_all):
    saver, loader = (Llama(tiny_path, device="cpu", logits_all=x) for x in (saved_all, loaded_all))
    saver.eval(TOKENS)
    state = saver.save_state()
    saver.n_tokens = 5
    saver.eval([1] * 50)
    for _ in range(2):
        loader.load_state(state)
        rows = slice(0 if loaded_all else -1, None)
        assert_same_bits(loader.scores[rows], logits_of(context, TOKENS)[rows])
        loader.scores[:] = 0


def test_the_series_of_seeds_comes_back(tiny_path):
    llm = Llama(tiny_path, device="cpu", seed=0)
    llm("Hi", **SAMPLED)
    state = llm.save_state()
    expected = [text_of(llm("Hi", **SAMPLED)) for _ in range(2)]
    other = Llama(tiny_path, device="cpu")
    other.load_state(state)
    assert [text_of(other("Hi", **SAMPLED)) for _ in range(2)] == expected
    assert expected[0] != expected[1]


def test_an_empty_state(llm):
    empty = llm.save_state()
    llm.eval(TOKENS)
    llm.load_state(empty)
    assert (llm.n_tokens, llm.placement[0].cache_bytes) == (0, 0)


def test_loading_disturbs_no_stream(llm, state):
    expected = text_of(llm("Hi", seed=1, **SAMPLED))
    first = next(stream := llm("Hi", seed=1, stream=True, **SAMPLED))
    llm.load_state(state)
    assert text_of([first, *stream]) == expected
    assert llm.eval_tokens == TOKENS


def test_a_full_cache_loses_no_state(tiny_path, state, context):
    llm = load_with_least_cache(tiny_path)
    next(paused := llm.generate(random_tokens(250, seed=1)))
    llm.load_state(state)
    llm.load_state(llm.save_state())
    llm.eval([1])
    assert_same_bits(llm.scores[-1], logits_of(context, [*TOKENS, 1])[-1])
    next(paused)


@pytest.mark.parametrize("tokens", [TOKENS[:70], [*TOKENS[:70], 1, 2], [*TOKENS, 1]])
def test_tokens_that_the_caller_changed_are_believed(llm, state, context, tokens):
    llm.load_state(dataclasses.replace(state, input_ids=np.array(tokens), n_tokens=len(tokens)))
    assert llm.sample(temp=0) == logits_of(context, tokens)[-1].argmax()
    assert_same_bits(llm.scores[-1], logits_of(context, tokens)[-1])


def test_damage_anywhere_raises_and_changes_nothing(llm, state):
    llm.eval([1, 2, 3])
    data = state.llama_state
    for at in [*range(100), *range(100, len(data), 997)]:
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(SavedStateError, match=r"damaged|not saved by|format version"):
                llm.load_state(dataclasses.replace(state, llama_state=damaged))
    with pytest.raises(SavedStateError, match="save_state"):
        llm.load_state(data)
    assert llm.eval_tokens == [1, 2, 3]


def test_a_state_that_is_too_long(tiny_path, llm):
    llm.eval(random_tokens(300))
    with pytest.raises(ContextOverflowError, match="state is too long"):
        Llama(tiny_path, device="cpu", n_ctx=256).load_state(llm.save_state())


def test_a_state_fits_only_its_own_weights_and_rope(tmp_path, tiny_path, state):
    tuned = TinyModel("F32", SMALL)
    tuned.tensors["blk.0.attn_v.weight"].corrupt(0.5, row=3)
    others = [
        Llama(tuned.write(tmp_path / "tuned.gguf"), device="cpu"),
        Llama(tiny_path, device="cpu", rope_freq_scale=0.5),
    ]
    for other in others:
        with pytest.raises(SavedStateError, match="another model file, or with other RoPE"):
            other.load_state(state)
    Llama(shutil.copy(tiny_path, tmp_path / "moved.gguf"), device="cpu").load_state(state)


def test_a_file_that_was_replaced_is_not_taken_for_the_model(tmp_path, tiny_path, state):
    path = TinyModel("F32", SMALL, seed=1).write(tmp_path / "m.gguf")
    llm = Llama(path, device="cpu")
    shutil.move(shutil.copy(tiny_path, tmp_path / "new.gguf"), path)
    with pytest.raises(SavedStateError, match="another model"):
        llm.load_state(state)
    llm.load_state(llm.save_state())


def test_without_mmap_the_file_may_go(tmp_path, tiny_path, state):
    llm = Llama(shutil.copy(tiny_path, path := tmp_path / "m.gguf"), device="cpu", use_mmap=False)
    path.unlink()
    llm.load_state(state)
    assert llm.eval_tokens == TOKENS


def test_format_version_1(tiny_path, llm, context):
    """Made here from its description, so that no release can change it unnoticed."""
    file = hashlib.sha256(tiny_path.read_bytes()).digest()
    owner = b"whole:" + hashlib.sha256(file + struct.pack("<ff", 0, 0)).digest()[:26]
    context.decode([(sequence := context.create_sequence(), 7, 0, 0)])
    sections = [owner, struct.pack("<i", 7), context.export_sequence(sequence)]
    body = b"".join(struct.pack("<Q", len(section)) + section for section in sections)
    data = b"SFST" + struct.pack("<II", 1, zlib.crc32(body)) + body
    llm.load_state(LlamaState(np.array([7]), np.empty((0, 0)), 1, data, len(data), 0))
    assert llm.save_state().llama_state == data
    assert b"surefoot.state" not in pickle.dumps(llm.save_state())
