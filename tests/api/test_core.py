"""The `Model` under every interface."""

import inspect

import pytest

from support.replies import VISIBLE, text_of
from surefoot import Llama
from surefoot.chat.parsing.deltas import Content
from surefoot.errors import ArgumentWarning, StateError
from surefoot.model import drafting
from surefoot.model.events import Finish, Start
from surefoot.model.options.load import LoadOptions
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.requests import CompletionRequest


def test_llama_has_every_load_option():
    assert LoadOptions.declared().keys() <= inspect.signature(Llama).parameters.keys()


@pytest.mark.parametrize("stream", [False, True])
def test_a_replys_events(llm, stream):
    options = ReplyOptions(max_tokens=9, seed=1)
    request = CompletionRequest([5, 6], options=options, logit_bias=VISIBLE, stream=stream)
    start, *deltas, finish = llm.core_model.reply(request).run()
    assert (start, finish) == (Start(has_logprobs=False), Finish("length", 2, 9))
    assert {type(each) for each in deltas} == {Content}
    expected = text_of(llm([5, 6], max_tokens=9, seed=1, logit_bias=VISIBLE))
    assert "".join(each.text for each in deltas) == expected


def test_a_llama_that_fails_after_loading_closes_its_model(tiny_path, monkeypatch):
    def fail(draft, model):
        loaded.append(model)
        raise ArgumentWarning

    loaded = []
    monkeypatch.setattr(drafting, "check_draft", fail)
    with pytest.raises(ArgumentWarning):
        Llama(tiny_path, draft_model=lambda tokens: [])
    with pytest.raises(StateError, match="closed"):
        loaded[0].runner.evaluate([5])
