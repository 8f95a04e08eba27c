"""OpenAI's messages become the prompts that transformers makes of their plain form."""

import json

import pytest
from chat_models import (
    BOS,
    CLOCK,
    FAMILIES,
    GOODS,
    HI,
    NOW,
    OSLO,
    TOOLS,
    WEATHER,
    WITH_TOOLS,
    calling,
    load,
    plan_of,
    prompt_of,
    render_in_transformers,
    result,
    template_of,
    user,
)

from support.tiny_gguf import END_OF_TEXT
from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.grammar.grammar import Grammar

SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = user(' Is 1 < 2 & "é" [{{ odd }}]?\n')
ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."}
DUMP = "{{ messages | tojson }}"


def expected_prompt(family, messages, **options):
    return render_in_transformers(template_of(family), messages, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_plain_conversations_tokenize_as_their_text_does(family_model, family):
    llm = family_model(family)
    system = [] if family == "gemma2" else [SYSTEM]
    for messages in ([QUESTION], [*system, QUESTION, ANSWER, QUESTION]):
        for options in ({}, {"enable_thinking": False}, {"enable_thinking": True}):
            expected = llm.tokenize(expected_prompt(family, messages, **options), special=True)
            assert plan_of(llm, messages, template_kwargs=options).prompt == expected


@pytest.mark.parametrize("family", WITH_TOOLS)
@pytest.mark.parametrize("tools", [None, TOOLS], ids=["no tools", "tools"])
def test_conversations_with_calls(family_model, family, tools):
    def conversations(encoded):
        yield [QUESTION]
        system = [] if family == "mistral" else [SYSTEM]  # Its template would lose that.
        yield [*system, QUESTION, calling(GOODS, encoded=encoded), result('{"sent": true}')]
        yield [QUESTION, calling(NOW, encoded=encoded), result("Noon"), ANSWER, QUESTION]
        if family not in ("llama3", "gpt-oss"):
            yield [QUESTION, calling(OSLO, NOW, encoded=encoded), result("Wet"), result("9", 1)]

    llm = family_model(family)
    for given, plain in zip(conversations(True), conversations(False), strict=True):
        expected = llm.tokenize(expected_prompt(family, plain, tools=tools), special=True)
        assert plan_of(llm, given, tools=tools).prompt == expected


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4", "gpt-oss"])
def test_reasoning_goes_back_to_the_model(family_model, family):
    def messages(key):
        return [QUESTION, calling(OSLO, **{key: "I wonder."}), result("Wet")]

    prompt = prompt_of(family_model(family), messages("reasoning_content"), tools=TOOLS)
    key = "thinking" if family == "gpt-oss" else "reasoning_content"
    assert prompt == expected_prompt(family, messages(key), tools=TOOLS)
    assert "I wonder." in prompt


@pytest.mark.parametrize("family", FAMILIES)
def test_no_template_loses_any_part_of_what_clients_send(family_model, family):
    turn = calling(OSLO, GOODS, encoded=True, refusal=None)
    turn["tool_calls"][0]["id"], turn["tool_calls"][1]["id"] = "call_" + "x" * 24, "7"
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        user("Question one"),
        turn,
        {"role": "tool", "tool_call_id": "7", "content": {"sent": "by owl"}},
        {"role": "tool", "tool_call_id": "call_" + "x" * 24, "content": "Sleet"},
        {"role": "assistant", "content": "Done.", "tool_calls": []},
        user("Question two"),
        {"role": "assistant", "content": None, "function_call": {"name": "bare", "arguments": ""}},
        {"role": "function", "name": "bare"},
        {"role": "assistant", "content": "Nothing.", "tool_calls": None},
        user("Question three"),
    ]
    tools = [*TOOLS, {"type": "function", "function": {"name": "bare", "description": None}}]
    prompt = prompt_of(family_model(family), messages, tools=tools)
    said = ["Be brief.", "Question one", "Oslo", "fast", "by owl", "Sleet", "Done.", "Question two"]
    assert [text for text in [*said, "Get the weather", "Nothing."] if text not in prompt] == []


@pytest.mark.parametrize("family", ["llama3", "gpt-oss"])
def test_parallel_calls_become_a_series_where_a_turn_holds_one(family_model, family):
    given = [QUESTION, calling(OSLO, NOW), result("Noon", 1), result("Wet", 0)]
    series = [QUESTION, calling(OSLO), result("Wet"), calling(NOW), result("Noon")]
    assert prompt_of(family_model(family), given) == expected_prompt(family, series)


def test_mistral_gets_ids_of_nine_characters_that_still_match(family_model):
    turn = calling(OSLO)
    turn["tool_calls"][0]["id"] = "call_abc"
    messages = [QUESTION, turn, result("Wet") | {"tool_call_id": "call_abc"}]
    prompt = prompt_of(family_model("mistral"), messages)
    call_id = prompt.split('"id": "')[1].split('"')[0]
    assert (len(call_id), call_id.isalnum()) == (9, True)
    assert f'"call_id": "{call_id}"' in prompt
    assert turn["tool_calls"][0]["id"] == "call_abc"


def test_a_system_message_opens_the_question_where_the_template_has_no_such_role(family_model):
    expected = expected_prompt("gemma2", [user("Be brief.\n\nHi")])
    assert prompt_of(family_model("gemma2"), [SYSTEM, *HI]) == expected


def test_the_older_and_looser_ways_to_give_tools(family_model):
    llm = family_model("qwen2.5")
    named = plan_of(llm, HI, tools=TOOLS, tool_choice={"function": {"name": "clock"}})
    assert named.grammar != plan_of(llm, HI, tools=TOOLS, tool_choice="required").grammar
    for options in (
        {"tools": TOOLS, "tool_choice": "clock"},
        {"tools": TOOLS, "tool_choice": CLOCK},
        {"functions": [tool["function"] for tool in TOOLS], "function_call": {"name": "clock"}},
    ):
        plan = plan_of(llm, HI, **options)
        assert (plan.prompt, plan.grammar) == (named.prompt, named.grammar)


@pytest.mark.parametrize("family", ["llama3", "phi3.5"])
@pytest.mark.parametrize("options", [{"tools": []}, {"tools": TOOLS, "tool_choice": "none"}])
def test_no_tools(family_model, family, options):
    plan = plan_of(llm := family_model(family), HI, **options)
    assert (plan.prompt, plan.grammar) == (plan_of(llm, HI).prompt, None)


def test_the_template_for_tool_use_is_taken_when_there_are_tools(tmp_path):
    source = template_of("qwen2.5")
    llm = load(tmp_path, "plain", metadata={"tokenizer.chat_template.tool_use": source})
    assert prompt_of(llm, HI) == "plain"
    assert prompt_of(llm, HI, tools=TOOLS) == render_in_transformers(source, HI, tools=TOOLS)


def test_a_template_with_an_unknown_syntax_still_lists_the_tools_its_own_way(tmp_path):
    source = "{{ tools | tojson }}{% for m in messages %}|{{ m.content }}{% endfor %}"
    llm = load(tmp_path, source)
    required = prompt_of(llm, HI, tools=[WEATHER], tool_choice="required")
    assert required == json.dumps([WEATHER]) + "|Hi"
    assert prompt_of(llm, HI, tools=[WEATHER]).startswith(json.dumps([WEATHER]) + "|To call")


def test_objects_of_the_openai_package_are_messages(tmp_path):
    pydantic = pytest.importorskip("pydantic")
    fields = {"role": (str, "assistant"), "content": (str, "Yes"), "audio": (None, None)}
    message = pydantic.create_model("Message", **fields)()
    shown = json.loads(prompt_of(load(tmp_path, DUMP), [message, *HI]))
    assert shown == [{"role": "assistant", "content": "Yes"}, *HI]


@pytest.mark.parametrize(
    "source", ["1", "{{ bos_token }}1", BOS * 2 + "1", "{{ ' ' + bos_token }}1"]
)
def test_exactly_one_bos(tmp_path, source):
    llm = load(tmp_path, source, metadata={"tokenizer.ggml.add_bos_token": True})
    assert plan_of(llm, HI).prompt.count(END_OF_TEXT) == 1


def with_parameters(parameters):
    return {"tools": [{"name": "f", "parameters": parameters}]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": WEATHER}, "tools must be a list"),
        ({"tools": [len]}, "must be a dict"),
        ({"tools": [{"type": "function"}]}, "'name'"),
        ({"tools": [CLOCK, CLOCK]}, "Two tools are named 'clock'"),
        (with_parameters("a: int"), "schema of an object"),
        ({"tools": [{"type": "custom", "name": "f", "format": {"type": "grammar"}}]}, "'syntax'"),
        ({"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "mode": "any"}}, "a mode"),
        (with_parameters({"properties": {"a": int}}), "not valid JSON"),
        (with_parameters({"default": json.loads("[" * 200 + "]" * 200)}), "100 levels"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": TOOLS, "tool_choice": "wether"}, "weather, clock, order"),
        ({"response_format": "json"}, "response_format"),
        ({"response_format": {"type": "json_schema"}}, "needs 'json_schema'"),
        ({"template_kwargs": {"messages": []}}, "cannot set 'messages'"),
        ({"template_kwargs": ["a"]}, "must be a dict"),
        ({"messages": [calling(("f", [1]))]}, "call to 'f' must be a JSON object"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "needs a 'function'"),
    ],
)
def test_bad_arguments_name_the_cause(llm, options, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        plan_of(llm, **{"messages": HI} | options)


def test_only_functions_are_tools(llm):
    with pytest.raises(UnsupportedFeatureError, match="'web_search'"):
        plan_of(llm, HI, tools=[{"type": "web_search"}])


def test_a_grammar_beside_a_response_format_is_refused(llm):
    grammar = Grammar.from_gbnf('root ::= "a"')
    with pytest.raises(InvalidArgumentError, match="response_format"):
        plan_of(llm, HI, grammar=grammar, response_format={"type": "json_object"})
