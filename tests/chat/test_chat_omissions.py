"""Whatever is given takes effect, or is refused."""

import json

import pytest
from chat_models import FAMILIES, HI, OSLO, TOOLS, calling, load, plan_of, prompt_of, result, user
from random_chats import Chats

from surefoot.errors import ChatTemplateError, InvalidArgumentError, UnsupportedFeatureError
from surefoot.grammar.grammar import Grammar

ANSWER = {"role": "assistant", "content": "Yes"}
DUMP = "{{ messages | tojson }}"


def system(content, role="system"):
    return {"role": role, "content": content}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "messages",
    [
        [system("First"), system("Second", "developer"), *HI],
        [system("First"), *HI, ANSWER, system("Second"), *HI],
        [system("First"), system("Second"), *HI, calling(OSLO), result("Wet")],
    ],
    ids=["two at the start", "a later one", "before a result"],
)
def test_no_system_message_is_lost(family_model, family, messages):
    prompt = prompt_of(family_model(family), messages)
    assert "First" in prompt
    assert "Second" in prompt


def test_mistrals_template_keeps_the_system_message_after_a_tools_result(family_model):
    prompt = prompt_of(family_model("mistral"), [system("Arr"), *HI, calling(OSLO), result("Wet")])
    assert "[INST]Arr\n\nHi[/INST]" in prompt


@pytest.mark.parametrize("family", ["qwen2.5", "qwen3", "gpt-oss", "smollm3", "phi3.5"])
def test_a_role_that_a_template_passes_over_is_refused(family_model, family):
    with pytest.raises(ChatTemplateError, match="leave out a message with the role 'User'"):
        plan_of(family_model(family), [*HI, ANSWER, system("Again", "User")])


def test_also_in_the_middle_of_a_long_conversation(family_model):
    chats = [Chats(seed).messages(calls=True, system=False) for seed in range(20)]
    messages = [message for chat in chats for message in chat]
    messages.insert(len(messages) - len(chats[-1]), system("Later", "narrator"))
    with pytest.raises(ChatTemplateError, match="'narrator'"):
        plan_of(family_model("qwen3"), messages)


def test_a_role_that_a_template_shows_is_kept(family_model):
    assert "narrator" in prompt_of(family_model("llama3"), [*HI, system("Later", "narrator")])


def test_a_result_that_a_template_would_pass_over_is_said_by_the_user(family_model):
    prompt = prompt_of(family_model("gemma4"), [*HI, ANSWER, result("Wet")])
    assert "user\nResult of the function: Wet" in prompt


def test_tools_that_a_template_puts_in_a_question_get_one(family_model):
    prompt = prompt_of(family_model("mistral"), [calling(OSLO), result("Wet")], tools=TOOLS)
    assert "Get the weather" in prompt


def test_a_template_that_shows_only_the_last_message_takes_only_one(tmp_path):
    llm = load(tmp_path, "{{ messages[-1].content }}")
    assert prompt_of(llm, [system("Arr"), *HI]) == "Arr\n\nHi"
    with pytest.raises(ChatTemplateError, match="would leave out"):
        plan_of(llm, [*HI, ANSWER, *HI])


def test_a_grammar_beside_a_required_tool_is_refused(llm):
    grammar = Grammar.from_gbnf('root ::= "a"')
    with pytest.raises(InvalidArgumentError, match="must call a tool"):
        plan_of(llm, HI, grammar=grammar, tools=TOOLS, tool_choice="required")


@pytest.mark.parametrize(
    ("message", "error", "cause"),
    [
        (user("Look") | {"images": ["aGk="]}, UnsupportedFeatureError, "Images are not"),
        (ANSWER | {"audio": {"id": "a"}}, UnsupportedFeatureError, "'audio'"),
        (calling(OSLO) | user("Hi"), InvalidArgumentError, "Only an assistant's"),
    ],
)
def test_fields_that_no_template_would_show_are_refused(llm, message, error, cause):
    with pytest.raises(error, match=cause):
        plan_of(llm, [message])


def test_a_refusal_and_a_thought_under_another_name_are_kept(tmp_path):
    message = {"role": "assistant", "content": None, "refusal": "No", "reasoning": "Hm"}
    shown, _ = json.loads(prompt_of(load(tmp_path, DUMP), [message, *HI]))
    assert (shown["content"], shown["reasoning_content"]) == ("No", "Hm")


def test_a_named_format_heeds_or_refuses_a_templates_variables(llm):
    llm.chat_format = "chatml"
    prompt = prompt_of(llm, HI, template_kwargs={"add_generation_prompt": False})
    assert prompt.endswith("Hi<|im_end|>\n")
    with pytest.raises(UnsupportedFeatureError, match="'documents'"):
        plan_of(llm, HI, template_kwargs={"documents": [{"text": "A"}]})
