"""Conversations become the prompts that transformers makes of them."""

import jinja2
import pytest
import tokenizers
import transformers

from support.shared_data import TEMPLATES, published_template
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.chat.templates.template import ChatTemplate
from surefoot.errors import ChatTemplateError, UnsupportedFeatureError

SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": ' Is 1 < 2 & "é" {{ odd }}?\n'}
ASSISTANT = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."}
CONVERSATIONS = {
    "one question": [USER],
    "a system prompt": [SYSTEM, USER],
    "several turns": [USER, ASSISTANT, USER],
    "out of turn": [SYSTEM, USER, USER, ASSISTANT, SYSTEM],
}
HI = [{"role": "user", "content": "Hi"}]


def render_in_transformers(source, messages):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>"
    )
    return tokenizer.apply_chat_template(
        messages, chat_template=source, add_generation_prompt=True, tokenize=False
    )


def render(source, messages):
    return ChatTemplate(source, bos_token="<s>", eos_token="</s>").render(messages)


def load(tmp_path, template, metadata=None, **options):
    metadata = {"tokenizer.chat_template": template} | (metadata or {})
    path = TinyModel("F32", SMALL, metadata=metadata).write(tmp_path / "model.gguf")
    return Llama(path, device="cpu", **options)


def prompt_of(llm, messages):
    llm.create_chat_completion(messages, max_tokens=1)
    return llm.detokenize(llm.eval_tokens, special=True).decode()


@pytest.mark.parametrize("conversation", CONVERSATIONS)
@pytest.mark.parametrize("name", TEMPLATES)
def test_published_templates(name, conversation):
    source = published_template(name)
    messages = CONVERSATIONS[conversation]
    try:
        expected = render_in_transformers(source, messages)
    except jinja2.TemplateError as error:
        refusal = str(error)
        with pytest.raises(ChatTemplateError) as caught:
            render(source, messages)
        assert refusal in str(caught.value)
    else:
        assert render(source, messages) == expected


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages | tojson }}{{ messages | tojson(indent=2) }}",
        "{% for m in messages %}{{ m.role }}{% break %}{% endfor %}",
        "{% generation %}{{ bos_token }}x{% endgeneration %}{{ eos_token }}",
        "  {% if tools is none %}\n  no tools\n  {% endif %}\n",
        "{{ strftime_now('%Y') }}",
    ],
)
def test_the_helpers_of_transformers(source):
    assert render(source, [SYSTEM, USER]) == render_in_transformers(source, [SYSTEM, USER])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% if %}", "is broken"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ raise_exception('No users') }}", "rejects the messages: No users"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
    ],
)
def test_a_bad_template_fails_chat_and_nothing_else(tmp_path, source, cause):
    llm = load(tmp_path, source)
    with pytest.raises(ChatTemplateError, match=cause):
        llm.create_chat_completion(HI)
    assert llm("1", max_tokens=1)["usage"]["prompt_tokens"] == 1


def test_the_template_of_the_file_is_used_and_its_control_tokens_are_read(llm):
    expected = render_in_transformers(llm.metadata["tokenizer.chat_template"], [SYSTEM, USER])
    assert prompt_of(llm, [SYSTEM, USER]) == expected
    assert llm.eval_tokens == llm.tokenize(expected, special=True)
    assert llm.chat_format == "chat_template.default"


def test_content_in_parts(llm):
    parts = [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}]
    joined = [{"role": "user", "content": "H\ni"}]
    assert prompt_of(llm, [{"role": "user", "content": parts}]) == prompt_of(llm, joined)


def test_a_template_that_writes_the_bos_does_not_get_two(tmp_path):
    llm = load(tmp_path, "{{ bos_token }}1", {"tokenizer.ggml.add_bos_token": True})
    assert prompt_of(llm, HI) == "<|endoftext|>1"


def test_chat_format_chooses_a_template(tmp_path, llm):
    other = load(tmp_path, "1", {"tokenizer.chat_template.rag": "2"}, chat_format="chatml")
    assert prompt_of(other, [SYSTEM, USER]) == prompt_of(llm, [SYSTEM, USER])
    other.chat_format = "chat_template.rag"
    assert prompt_of(other, HI) == "2"
    other.chat_format = "klingon"
    with pytest.raises(UnsupportedFeatureError, match=r"'klingon'.*chatml"):
        other.create_chat_completion(HI)


def test_a_model_without_a_template_uses_the_format_of_its_markers(tmp_path, llm):
    assert prompt_of(load(tmp_path, None), [SYSTEM, *HI]) == prompt_of(llm, [SYSTEM, *HI])
