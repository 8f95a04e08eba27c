"""Conversations about pictures, in families with recurrent layers, predictors and windows."""

import random

import pytest

from support.decoding import assert_same_bits
from support.family_files import family_gguf, read_contents
from support.hf_vision import VISION_FAMILIES
from support.pictures import asking, noise
from support.seeing import chat_logits, record_calls, record_tiles
from surefoot import Llama, LlamaRAMCache
from surefoot.native.context import Context
from surefoot.scheduler import batching, encoder
from surefoot.scheduler.speculation.costs import MeasuredCosts

pytestmark = pytest.mark.full

REPLY = {"max_tokens": 6, "logit_bias": {}}
ANSWER = {"role": "assistant", "content": "It shows some noise."}


def with_predictor(path):
    """That of the text family, whose shape is the same."""
    own, text = read_contents(path), read_contents(family_gguf("qwen35"))
    names = "block_count", "nextn_predict_layers", "attention.recurrent_layers"
    settings = {name: text.settings[name] for name in names}
    whole = own.with_settings(settings).with_tensors(text.tensors | own.tensors)
    return whole.write(path.with_name("predicting.gguf"))


@pytest.fixture(scope="module", params=["qwen35", "gemma4", "gemma4-e", "gemma4-unified"])
def load(request, tmp_path_factory):
    family = VISION_FAMILIES[request.param]
    model, mmproj = family.files(tmp_path_factory.mktemp(request.param))
    if request.param == "qwen35":
        model = with_predictor(model)
    usual = {"mmproj": mmproj, "device": "cpu", "n_threads": 1, **family.options}
    return lambda **options: Llama(model, **usual | options)


def test_a_follow_up_evaluates_no_picture_again(load, monkeypatch):
    monkeypatch.setattr(encoder, "REMEMBERED_BYTES", 0)
    llm, picture = load(), noise(300, 200)
    first = [asking(picture, "Tell me all that there is to see in this one. " * 8)]
    chat_logits(llm, first, **REPLY)
    tiles, calls = record_tiles(monkeypatch), record_calls(monkeypatch)
    for messages in [*first, ANSWER, asking("And its colour?")], [asking(picture, "Who is it?")]:
        chat_logits(llm, messages, **REPLY)
    assert (tiles, [images for _, images in calls if images]) == ([], [])


@pytest.mark.parametrize("seed", range(3))
def test_no_history_changes_a_reply(load, seed, monkeypatch):
    monkeypatch.setattr(MeasuredCosts, "learn", lambda *_: None)  # So that it always guesses.
    rng, messages = random.Random(seed), []
    llm, plain = load(), load(speculate=False)
    llm.set_cache(LlamaRAMCache() if seed else None)
    states = [llm.save_state()]
    parts = [noise(200, 150), noise(200, 150, 1), noise(70, 260), "Why? ", "One, two, three. " * 5]
    for _ in range(20):
        messages = messages[: 2 * rng.randrange(4)]
        messages += [asking(*rng.choices(parts, k=rng.randint(1, 3)))]
        plain.reset()
        expected = chat_logits(plain, messages, **REPLY)
        with monkeypatch.context() as patch:
            patch.setattr(batching, "CALL_SECONDS", rng.choice([0, 1]))
            patch.setattr(encoder, "REMEMBERED_BYTES", rng.choice([0, 2**30]))
            assert_same_bits(chat_logits(llm, messages, **REPLY), expected)
        messages += [ANSWER]
        states.append(llm.save_state())
        if rng.random() < 0.4:
            llm.load_state(rng.choice(states))


@pytest.mark.parametrize("load", ["qwen35"], indirect=True)
def test_a_predictor_guesses_after_a_picture(load, monkeypatch):
    monkeypatch.setattr(MeasuredCosts, "learn", lambda *_: None)
    guesses, predict = [], Context.predict

    def recording(*given):
        guesses.extend(made := predict(*given))
        return made

    monkeypatch.setattr(Context, "predict", recording)
    chat_logits(llm := load(), [asking(noise(300, 300), "?")], **REPLY)
    assert guesses
    assert llm.core_model.context.has_predictor


@pytest.mark.parametrize("load", ["gemma4"], indirect=True)
def test_a_two_way_span_may_be_longer_than_a_pass(load, monkeypatch):
    calls = record_calls(monkeypatch)
    chat_logits(load(image_max_tokens=1120), [asking(noise(200, 200), "?")], **REPLY)
    assert [each.rows * each.columns for _, images in calls for each in images] == [33 * 33]
