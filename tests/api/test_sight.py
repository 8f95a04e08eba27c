"""When a model finds, opens and frees its projector."""

import gc
import os
import shutil
import weakref
from dataclasses import replace

import pytest

from support.decoding import assert_same_bits
from support.pictures import data_url, noise
from support.seeing import REPLY, about, chat_logits, record_tiles, seeing, seeing_files
from support.tiny_vision import SEEING_SHAPE, write_seeing_model
from surefoot import Llama
from surefoot.errors import InvalidArgumentError, ModelError, UnsupportedFeatureError
from surefoot.model import loading
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.replies import chat_plan
from surefoot.model.requests import PICTURE_MARK, ChatRequest, CompletionRequest
from surefoot.native.tower import Tower


def test_no_weight_is_loaded_until_a_step_needs_a_picture(monkeypatch):
    loads, load = [], Tower.load
    monkeypatch.setattr(
        Tower, "load", lambda *given, **options: loads.append(load(*given, **options))
    )
    model = seeing().core_model
    model.reply(CompletionRequest("Hi", options=ReplyOptions(max_tokens=1))).run()
    assert model.can_see
    assert (expected := model.tower_bytes()) > 0
    calls = [model.reply(ChatRequest(about(n), options=ReplyOptions(max_tokens=1))) for n in (0, 1)]
    assert not loads
    for call in calls:
        call.run()
    assert len(loads) == 1
    assert model.tower_bytes() > expected


def test_a_model_that_cannot_see_says_what_to_do(tmp_path):
    model, mmproj = seeing_files()
    llm = Llama(shutil.copy(model, tmp_path), device="cpu")
    for blind, cure in [(llm, "--mmproj"), (seeing(vision=False, mmproj=mmproj), "vision=False")]:
        assert (blind.core_model.can_see, blind.core_model.tower_bytes()) == (False, 0)
        with pytest.raises(UnsupportedFeatureError, match=f"cannot see.*{cure}"):
            blind.create_chat_completion(about())
    shutil.copy(mmproj, tmp_path)
    assert_same_bits(chat_logits(llm, about()), chat_logits(seeing(), about()))
    assert llm.core_model.can_see


def test_another_models_projector_is_refused_before_the_load(monkeypatch):
    _, other = seeing_files(name="wide", shape=replace(SEEING_SHAPE, width=128))
    monkeypatch.delattr(loading, "Context")
    with pytest.raises(ModelError, match=other.name):
        seeing(mmproj=other)


def test_a_model_that_was_replaced_takes_no_projector(tmp_path):
    llm = Llama(write_seeing_model(tmp_path)[0], device="cpu", use_mmap=False)
    for path in write_seeing_model(tmp_path / "new", seed=1):
        os.replace(path, tmp_path / path.name)
    with pytest.raises(UnsupportedFeatureError, match="has changed or gone since it was loaded"):
        llm.create_chat_completion(about())


def test_a_projector_can_be_changed_while_a_reply_needs_the_old_one():
    own, other = seeing_files("mlp")[1], seeing_files("mlp", tower_seed=1)[1]
    expected = [chat_logits(seeing("mlp", mmproj=each), about()) for each in (own, other)]
    llm, seen = seeing("mlp"), []
    request = ChatRequest(
        about(),
        options=ReplyOptions(max_tokens=1),
        criteria=[lambda _, scores: seen.append(scores)],
    )
    earlier = llm.core_model.reply(request)
    llm.core_model.use_projector(str(other))
    assert_same_bits(chat_logits(llm, about()), expected[1])
    earlier.run()
    assert seen[0][65] == expected[0][0, 65] != expected[1][0, 65]
    llm.core_model.use_projector(str(own))
    assert_same_bits(chat_logits(llm, about()), expected[0])


def test_a_tower_goes_with_its_model(monkeypatch):
    towers, begin = weakref.WeakSet(), Tower.begin
    monkeypatch.setattr(
        Tower, "begin", lambda self, pixels: towers.add(self) or begin(self, pixels)
    )
    gc.disable()
    try:
        for ending in (Llama.close, bool):
            llm = seeing()
            llm.create_chat_completion(about(), **REPLY)
            assert len(towers) == 1
            ending(llm)
            llm = llm if ending is Llama.close else None
            assert not towers
    finally:
        gc.enable()


@pytest.mark.full
@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("has_seen", [False, True])
def test_a_forked_child_sees(has_seen):
    expected, llm = chat_logits(seeing(), about(1)), seeing(n_threads=2)
    if has_seen:
        llm.create_chat_completion(about(0), **REPLY)
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int((chat_logits(llm, about(1)) != expected).any())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_same_bits(chat_logits(llm, about(1)), expected)


def test_a_raw_prompt_with_marks_is_the_chat_that_it_spells(monkeypatch):
    llm = seeing("qwen3vl")
    model, chat, pictures = llm.core_model, ChatRequest(about()), [data_url(noise(96, 80))]
    marked = chat_plan(model, model.settings, chat, marks_pictures=True).prompt
    text = llm.detokenize(marked, special=True).decode()
    assert text.count(PICTURE_MARK) == 1
    request = CompletionRequest(text, pictures=pictures, options=ReplyOptions(max_tokens=1))
    call, tiles = model.reply(request), record_tiles(monkeypatch)
    assert call.job.request.prompt == chat_plan(model, model.settings, chat).prompt
    assert call.run()[-1].prompt_tokens == model.prompt_length(request)
    assert len(tiles) == 1
    for wrong in ({"prompt": "Hi"}, {"prompt": [65]}, {"echo": True}, {"suffix": "."}):
        with pytest.raises(InvalidArgumentError, match="pictures"):
            model.reply(replace(request, **wrong))


def test_token_limits_must_agree():
    with pytest.raises(InvalidArgumentError, match="image_min_tokens=9 is more than"):
        seeing(image_min_tokens=9, image_max_tokens=8)


def test_a_model_with_one_size_ignores_a_lower_limit():
    expected = chat_logits(seeing("gemma3"), about())
    assert_same_bits(chat_logits(seeing("gemma3", image_max_tokens=4), about()), expected)
