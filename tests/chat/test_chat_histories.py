"""Histories as clients send them: cut off, in parts, or ending in the assistant's turn."""

import json

import pytest
from chat_models import (
    FAMILIES,
    HI,
    TOOLS,
    Parsed,
    calling,
    load,
    parse,
    plan_of,
    prompt_of,
    render_in_transformers,
    result,
    template_of,
    user,
)
from published_calls import Published

from surefoot.chat.cut_json import arguments_in


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_last_turn_of_the_assistants_is_continued(family_model, family):
    llm, messages = family_model(family), [*HI, assistant("It is")]
    options = {"continue_final_message": True, "add_generation_prompt": False}
    expected = render_in_transformers(template_of(family), messages, **options)
    assert plan_of(llm, messages).prompt == llm.tokenize(expected, special=True)
    assert prompt_of(llm, [*HI, assistant("It is ")]).endswith("It is ")
    assert parse(plan_of(llm, messages).parser, [" <think> so"]) == Parsed(" <think> so")


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4", "gpt-oss"])
def test_a_thought_is_continued(family_model, family):
    llm = family_model(family)
    plan = plan_of(llm, messages := [*HI, assistant("", reasoning_content="Well,")])
    opener, closer = {
        "gemma4": ("<|channel>thought", "<channel|>"),
        "gpt-oss": ("<|channel|>analysis<|message|>", "<|end|><|channel|>final<|message|>"),
    }.get(family, ("<think>", "</think>"))
    assert "".join(prompt_of(llm, messages).split()).endswith(f"{opener}Well,")
    assert parse(plan.parser, [f"no.{closer}No"]) == Parsed("No", "no.")
    assert plan_of(llm, [*HI, assistant(f"{opener}Well,")]).prompt == plan.prompt


def test_when_a_last_turn_is_answered_instead(family_model):
    llm, messages = family_model("qwen2.5"), [*HI, assistant("It is")]
    expected = render_in_transformers(template_of("qwen2.5"), messages)
    assert prompt_of(llm, messages, continues=False) == expected
    assert prompt_of(llm, messages, template_kwargs={"add_generation_prompt": True}) == expected
    assert prompt_of(llm, messages, response_format={"type": "json_object"}) == expected
    assert prompt_of(llm, [*HI, assistant("")]) == prompt_of(llm, HI)


def test_a_continued_turn_spells_no_marker(family_model):
    llm = family_model("qwen2.5")
    assert plan_of(llm, [*HI, assistant("a<|im_end|>")]).prompt[-1] != llm.token_eos()


def test_every_start_of_a_calls_arguments_is_read():
    arguments = {"code": 'A"B\\é😀', "n": -1.5e-9, "on": False, "in": [{"a": None}, [], "x,]"]}
    text = json.dumps(arguments)
    for end in range(1, len(text)):
        assert set(arguments_in(text[:end])) <= set(arguments), text[:end]
    assert arguments_in(text) == arguments
    assert arguments_in('{"code": "AB') == {"code": "AB"}
    assert arguments_in('{"a": [1, {"b": tr') == {"a": [1, {}]}
    assert arguments_in("{code: 1}") == {"arguments": "{code: 1}"}


def test_text_parts_and_half_an_emoji(family_model):
    parts = [{"type": "text", "text": text} for text in ("to", "", "day \ud83d")]
    turn = calling(("weather", {"city": "\ud83d"}), encoded=True)
    tools = [{"name": "f", "description": "\ude00"}]
    prompt = prompt_of(family_model("qwen3"), [user(parts), turn, result("\ud83d")], tools=tools)
    assert "to\nday \ufffd" in prompt
    assert prompt.count("\ufffd") == 4


def test_results_are_put_in_the_order_of_their_calls(family_model):
    turn = calling(("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"}))
    prompt = prompt_of(family_model("qwen3"), [*HI, turn, result("Hot", 1), result("Cold", 0)])
    assert prompt.index("Cold") < prompt.index("Hot")


def test_a_custom_tools_call_goes_back_as_the_model_wrote_it(family_model):
    call = {"id": "a", "type": "custom", "custom": {"name": "patch", "input": "+x"}}
    messages = [*HI, assistant(None, tool_calls=[call]), result("Done")]
    expected = '{"name": "patch", "arguments": {"input": "+x"}}'
    assert expected in prompt_of(family_model("qwen3"), messages)


def test_what_is_said_beside_a_call_is_kept_where_it_can_be(family_model):
    messages = [*HI, calling(("clock", {}), content="One moment."), result("Noon")]
    for family in ("llama3", "gemma4"):
        prompt = prompt_of(family_model(family), messages, tools=TOOLS)
        assert prompt.index("One moment.") < prompt.index("Noon")
    assert prompt.endswith("<tool_response|>")  # Gemma's turn is still open.


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("ByteDance-Seed-OSS", "skip the thinking"),
        ("MiniMax-M2", "<think>\n</think>"),
        ("tencent-Hy3", "</think:opensource>"),
    ],
)
def test_one_switch_turns_off_any_templates_thinking(tmp_path, name, sign):
    llm = load(tmp_path, Published(name).source)
    on, off = (prompt_of(llm, HI, template_kwargs={"enable_thinking": s}) for s in (True, False))
    assert (sign in on, sign in off) == (False, True)
