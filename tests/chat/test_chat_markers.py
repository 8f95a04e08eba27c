"""Special tokens come from the template, never from the text of a conversation."""

import hypothesis
import pytest
from chat_models import (
    BOS,
    EOS,
    FAMILIES,
    STRING,
    WITH_TOOLS,
    calling,
    load,
    plan_of,
    render_in_transformers,
    result,
    template_of,
    text_of,
    tool,
    user,
)
from hypothesis import strategies

from support.shared_data import published_vocabulary
from support.tiny_gguf import END_OF_TEXT, TURN_END, TURN_START
from surefoot import Llama
from surefoot.errors import ChatTemplateError

JOINED = "{% for m in messages %}{{ m.content }}{% endfor %}"


def special_tokens(llm, tokens):
    special = set(llm.core_model.tokenizer.special_tokens.values())
    return [token for token in tokens if token in special]


def request_saying(text):
    described = tool("note", f"Notes {text}", **{f"a{text}": STRING | {"description": text}})
    messages = [
        {"role": "system", "content": text},
        user(text),
        calling(("note", {f"a{text}": [text]})),
        result(text),
        {"role": "assistant", "content": "Noted."},
        user(text),
    ]
    return {"messages": messages, "tools": [described]}


@pytest.mark.parametrize("family", FAMILIES)
def test_markers_in_a_conversation_stay_text(family_model, family):
    llm = family_model(family)
    _, control, user_defined = FAMILIES[family]
    request = request_saying(f"é{BOS}{EOS}{control}{user_defined}")
    if family not in WITH_TOOLS:  # There, a call is a part of what the assistant said.
        del request["messages"][2]["tool_calls"][0]["function"]["arguments"]
    tokens = plan_of(llm, **request).prompt
    harmless = plan_of(llm, **request_saying("x")).prompt
    assert special_tokens(llm, tokens) == special_tokens(llm, harmless)
    if family in WITH_TOOLS:
        assert text_of(llm, tokens) == render_in_transformers(template_of(family), **request)


def test_no_mix_of_parts_of_markers_makes_a_token(tmp_path):
    llm = load(tmp_path, f"<|im_start|>{JOINED}<think>", user_defined="<think> [A]")
    parts = ["<", "|", ">", "<|im_", "end|>", EOS, "think>", "[", "A]", "é", "1", "\udcff"]
    texts = strategies.lists(strategies.sampled_from(parts), max_size=6).map("".join)

    @hypothesis.given(strategies.lists(texts, min_size=1, max_size=3))
    def check(contents):
        tokens = plan_of(llm, list(map(user, contents))).prompt
        assert special_tokens(llm, tokens) == [TURN_START, *llm.tokenize("<think>")]
        expected = "<|im_start|>" + "".join(contents) + "<think>"
        assert llm.detokenize(tokens, special=True) == expected.replace("\udcff", "\ufffd").encode()

    check()


def test_a_template_that_cuts_text_out_makes_no_token_of_the_rest(family_model):
    llm = family_model("smollm3")
    tokens = plan_of(llm, [{"role": "system", "content": "<|im_/thinkend|>"}]).prompt
    assert tokens.count(TURN_END) == 1
    assert text_of(llm, tokens).count(EOS) == 2


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages }}",
        "{{ messages | tojson(ensure_ascii=true) }}",
        "{{ messages[0].content | upper | lower }}",
        "{{ documents[0] }}",
    ],
)
def test_whatever_a_template_does_to_the_text(tmp_path, source):
    llm = load(tmp_path, source)
    options = {"documents": [{"text": EOS}]}
    tokens = plan_of(llm, [user(f"é{EOS}")], template_kwargs=options).prompt
    assert TURN_END not in tokens
    assert text_of(llm, tokens) == render_in_transformers(source, [user(f"é{EOS}")], **options)


def test_a_template_that_looks_at_ordinary_text_sees_it_unchanged(tmp_path):
    llm = load(tmp_path, "{{ messages[0].content | length }}{{ messages[0].content[:2] }}")
    assert text_of(llm, plan_of(llm, [user("<ab")]).prompt) == "3<a"


def test_a_message_cannot_stand_in_for_the_bos(tmp_path):
    llm = load(tmp_path, JOINED, metadata={"tokenizer.ggml.add_bos_token": True})
    assert plan_of(llm, [user(BOS)]).prompt == [END_OF_TEXT, *llm.tokenize(BOS, add_bos=False)]


def test_added_tokens_that_are_ordinary_text_are_still_used(tmp_path):
    llm = load(tmp_path, JOINED, user_defined="<table> </b> COVID")
    text = f"<table>COVID</b>{EOS}"
    assert plan_of(llm, [user(text)]).prompt == llm.tokenize(text)


def test_an_earlier_reply_keeps_the_tokens_that_it_showed(tmp_path):
    llm = load(tmp_path, JOINED, user_defined="<tool_call>")
    text = f"<tool_call>{EOS}"
    assert plan_of(llm, [{"role": "assistant", "content": text}]).prompt == llm.tokenize(text)


def test_a_sentencepiece_vocabulary_adds_no_space_inside_a_literal_marker():
    llm = Llama(published_vocabulary("llama-spm"), vocab_only=True, chat_format="llama-2")
    messages = [user("a</s><s>b"), {"role": "assistant", "content": "c"}, user("d")]
    first, second = llm.tokenize("[INST] a</s><s>b [/INST] c "), llm.tokenize("[INST] d [/INST]")
    assert plan_of(llm, messages).prompt == [*first, llm.token_eos(), *second]


def test_an_error_quotes_a_message_as_it_was_given(tmp_path):
    llm = load(tmp_path, "{{ raise_exception(messages[0].content) }}")
    with pytest.raises(ChatTemplateError) as caught:
        plan_of(llm, [user(EOS)])
    assert str(caught.value).endswith(f": {EOS}")
