"""Formatters and handlers of the caller's own."""

import pickle

import pytest
from chat_models import (
    BOS,
    EOS,
    HI,
    NOW,
    TOOLS,
    load,
    render_in_transformers,
    saying,
    template_of,
    text_of,
    user,
)

from support.tiny_gguf import END_OF_TEXT, TURN_END, TURN_START
from surefoot.compat import replies
from surefoot.errors import ChatTemplateError, UnsupportedFeatureError
from surefoot.llama_chat_format import (
    ChatFormatterResponse,
    Jinja2ChatFormatter,
    chat_formatter_to_chat_completion_handler,
    get_chat_completion_handler,
    hf_autotokenizer_to_chat_completion_handler,
    hf_tokenizer_config_to_chat_completion_handler,
    register_chat_completion_handler,
    register_chat_format,
)

TEMPLATE = "{{ bos_token }}{{ messages[0].content }}{{ '?' if add_generation_prompt }}{{ mood }}"


@pytest.fixture(autouse=True)
def _forget_registered_handlers():
    yield
    replies.registered_handlers.clear()


def quiz(messages, **_):
    said = " ".join(message["content"] for message in messages)
    return ChatFormatterResponse(prompt=f"<|im_start|>Q: {said} A:", stop="Q:")


def evaluated_prompt(llm, handler=None, messages=HI, **options):
    llm.chat_handler = handler
    llm.create_chat_completion(messages, max_tokens=1, **options)
    return text_of(llm, llm.eval_tokens)


def content_of(reply):
    return reply["choices"][0]["message"]["content"]


def test_a_registered_format(llm):
    assert register_chat_format("quiz")(quiz) is quiz
    llm.chat_format = "quiz"
    assert evaluated_prompt(llm, messages=[user(EOS)]) == f"<|im_start|>Q: {EOS} A:"
    assert (llm.eval_tokens[0], TURN_END in llm.eval_tokens) == (TURN_START, False)
    reply = llm.create_chat_completion(HI, logits_processor=saying(llm, "Yes. Q: More"))
    assert content_of(reply) == "Yes. "


def test_a_formatter_is_called_once_for_plain_chat_with_the_usual_keywords(llm):
    calls = []

    def formatter(messages, tools, tool_choice, functions, function_call, mood):
        calls.append((messages, tools, mood))
        return ChatFormatterResponse("1")

    handler = chat_formatter_to_chat_completion_handler(formatter)
    evaluated_prompt(llm, handler, [user("a < b")], chat_template_kwargs={"mood": "calm"})
    assert calls == [([user("a < b")], None, "calm")]


@pytest.mark.parametrize("stream", [False, True])
def test_a_formatters_handler_can_be_called_directly_with_tools(llm, stream):
    handler = chat_formatter_to_chat_completion_handler(quiz)
    reply = handler(llama=llm, messages=HI, tools=TOOLS, tool_choice="clock", stream=stream)
    last = list(reply)[-1] if stream else reply
    assert last["choices"][0]["finish_reason"] == "tool_calls"
    assert "clock(): Get the time" in text_of(llm, llm.eval_tokens)


def test_a_jinja_formatter_has_the_syntax_of_its_template(tmp_path):
    source = template_of("qwen2.5")
    handler = Jinja2ChatFormatter(source, eos_token=EOS, bos_token=BOS).to_chat_handler()
    llm = load(tmp_path, "{% broken", chat_handler=handler)
    text = '<tool_call>{"name": "clock", "arguments": {}}</tool_call>'
    reply = llm.create_chat_completion(HI, tools=TOOLS, logits_processor=saying(llm, text))
    assert reply["choices"][0]["message"]["function_call"]["name"] == NOW[0]
    assert text_of(llm, llm.eval_tokens).startswith(render_in_transformers(source, HI, tools=TOOLS))


def test_a_jinja_formatter_on_its_own(llm):
    formatter = Jinja2ChatFormatter(TEMPLATE, "E", "B", stop_token_ids=[ord("!")])
    rendered = formatter(messages=HI, mood="!")
    assert (rendered.prompt, rendered.stop, rendered.added_special) == ("BHi?!", ["E"], True)
    assert rendered.stopping_criteria([1, ord("!")], None)
    handler = pickle.loads(pickle.dumps(formatter.to_chat_handler()))
    reply = handler(llama=llm, messages=HI, mood="~", logits_processor=saying(llm, "1!2"))
    assert (content_of(reply), text_of(llm, llm.eval_tokens)) == ("1", "BHi?~1")


@pytest.mark.parametrize(("added_special", "expected"), [(False, [END_OF_TEXT, 49]), (True, [49])])
def test_a_formatter_can_answer_for_the_bos(tmp_path, added_special, expected):
    llm = load(tmp_path, None, metadata={"tokenizer.ggml.add_bos_token": True})
    response = ChatFormatterResponse("1", added_special=added_special)
    evaluated_prompt(llm, chat_formatter_to_chat_completion_handler(lambda **_: response))
    assert llm.eval_tokens == expected


def test_a_formatters_stopping_criteria(llm):
    response = ChatFormatterResponse("1", stopping_criteria=lambda tokens, _: len(tokens) == 3)
    handler = chat_formatter_to_chat_completion_handler(lambda **_: response)
    assert content_of(handler(llama=llm, messages=HI, logits_processor=saying(llm, "2345"))) == "23"


def test_a_formatter_must_give_a_response(llm):
    with pytest.raises(ChatTemplateError, match="must return a ChatFormatterResponse"):
        evaluated_prompt(llm, chat_formatter_to_chat_completion_handler(lambda **_: "text"))


def test_a_registered_handler_can_wrap_a_built_in_one(llm):
    @register_chat_completion_handler("loud")
    def loud(*, messages, **keywords):
        assert "chat_template_kwargs" not in keywords
        shouted = [user(message["content"].upper()) for message in messages]
        return get_chat_completion_handler("vicuna")(messages=shouted, **keywords)

    llm.chat_format = "loud"
    assert evaluated_prompt(llm).endswith("USER: HI ASSISTANT:")
    assert get_chat_completion_handler("loud") is loud
    with pytest.raises(UnsupportedFeatureError, match=r"'lewd'.*chatml.*loud"):
        get_chat_completion_handler("lewd")


@pytest.mark.parametrize("template", [TEMPLATE, [{"name": "default", "template": TEMPLATE}]])
def test_a_handler_from_a_tokenizers_config(llm, template):
    config = {"chat_template": template, "bos_token": {"content": "B"}, "eos_token": "E"}
    assert evaluated_prompt(llm, hf_tokenizer_config_to_chat_completion_handler(config)) == "BHi?"
    handler = hf_tokenizer_config_to_chat_completion_handler(config, add_generation_prompt=False)
    assert evaluated_prompt(llm, handler) == "BHi"
    with pytest.raises(ChatTemplateError, match="no default chat_template"):
        hf_tokenizer_config_to_chat_completion_handler({})


def test_a_handler_from_a_saved_tokenizer(llm, tmp_path):
    import tokenizers
    import transformers

    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="B", eos_token="E", chat_template=TEMPLATE
    ).save_pretrained(tmp_path)
    assert evaluated_prompt(llm, hf_autotokenizer_to_chat_completion_handler(tmp_path)) == "BHi?"
