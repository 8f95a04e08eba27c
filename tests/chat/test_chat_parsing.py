"""Replies are taken apart the same way however they are split, and lose no text."""

import itertools

import hypothesis
import pytest
from chat_models import NOW, OSLO, TOOLS, Parsed, parse, syntax_of, tool
from hypothesis import strategies

from surefoot.chat.parsing.deltas import CallArguments, Content, Reasoning
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.chat.parsing.syntaxes.base import Expected
from surefoot.chat.parsing.thinking import Thinking
from surefoot.chat.tools.choice import choose_tools
from surefoot.grammar.grammar import Grammar

THINK = Thinking(("<think>",), "</think>")
ARGUMENTS = '{"city": "Oslo", "days": 2}'
CALL = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
CLOCK_CALL = '{"name": "clock", "arguments": {}}'
HERMES_CALL = f"<tool_call>\n{CALL}\n</tool_call>"

# Each calls OSLO and then NOW.
SAMPLES = {
    "qwen3": f"{HERMES_CALL}\n<tool_call>\n{CLOCK_CALL}\n</tool_call>",
    "qwen3.5": "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=clock>\n</function>\n</tool_call>",
    "llama3": f"<|python_tag|>{CALL}; {CLOCK_CALL}".replace("arguments", "parameters"),
    "mistral": f'[TOOL_CALLS][{CALL[:-1]}, "id": "a1b2c3d4e"}}, {CLOCK_CALL}]',
    "mistral3.2": f"[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}"
    "[TOOL_CALLS]clock[ARGS]{}",
    "gemma4": '<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|>'
    "<|tool_call>call:clock{}<tool_call|>",
    "gpt-oss": f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{ARGUMENTS}"
    "<|end|><|start|>assistant to=functions.clock<|channel|>commentary json<|message|>{}",
    "phi3.5": f"{CALL}\n{CLOCK_CALL}",
}
each_syntax = pytest.mark.parametrize("syntax", SAMPLES)


def markup_of(syntax):
    tools = choose_tools(TOOLS, "auto", None, None, parallel=True)
    return list(filter(None, syntax_of(syntax).markup(Expected(tools))))


def parser_for(syntax, choice="auto", tools=TOOLS, **options):
    chosen = choose_tools(tools, choice, None, None, parallel=True)
    return ReplyParser(syntax_of(syntax), Expected(chosen, **{"thinking": THINK} | options))


def parsed(syntax, text, *arguments, **options):
    whole = parse(parser_for(syntax, *arguments, **options), [text])
    assert parse(parser_for(syntax, *arguments, **options), text) == whole
    return whole


@each_syntax
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_parallel_calls(syntax, choice):
    reply = parsed(syntax, SAMPLES[syntax], choice)
    assert (reply.content, reply.loaded_calls) == ("", [OSLO, NOW])


@each_syntax
def test_without_parallel_calls_only_the_first_counts(syntax):
    tools = choose_tools(TOOLS, "auto", None, None, parallel=False)
    reply = parse(parser := ReplyParser(syntax_of(syntax), Expected(tools)), SAMPLES[syntax])
    assert (reply.content, reply.loaded_calls, parser.has_whole_calls) == ("", [OSLO], True)


@each_syntax
@pytest.mark.parametrize("choice", ["auto", "required", "none"])
def test_any_split_of_any_damage_gives_the_same_reply(syntax, choice):
    sample = SAMPLES[syntax]
    places = strategies.integers(0, len(sample))
    oddments = [
        "",
        " ",
        "\n",
        "x",
        '"',
        "\\",
        "{",
        "}",
        "<",
        "<think>",
        "</think>",
        *markup_of(syntax),
    ]

    @hypothesis.settings(max_examples=40)
    @hypothesis.given(
        strategies.sampled_from(["", "Hm. ", "<think>\nHm.\n</think>\n\n"]),
        strategies.lists(strategies.tuples(places, places, strategies.sampled_from(oddments))),
        strategies.lists(places),
    )
    def check(opening, edits, cuts):
        text = opening + sample
        for start, end, oddment in edits[:3]:
            text = text[:start] + oddment + text[start + end % 3 :]
        cuts = [0, *sorted(cuts), len(text)]
        pieces = [text[start:end] for start, end in itertools.pairwise(cuts)]
        reply = parse(parser_for(syntax, choice), pieces)
        assert reply == parsed(syntax, text, choice)
        if choice == "auto":  # No grammar vouches for these.
            assert all(isinstance(arguments, dict) for _, arguments in reply.loaded_calls)

    check()


@each_syntax
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_call_that_is_cut_off_loses_no_text(syntax, choice):
    sample = SAMPLES[syntax]
    for end in range(sample.index("weather") + 1, sample.index("Oslo") + 5):
        reply = parse(parser := parser_for(syntax, choice), [sample[:end]])
        assert not parser.has_whole_calls
        if choice == "auto":  # Here no grammar holds it.
            assert reply == Parsed(sample[:end])
        else:
            assert reply.content == ""
            assert sample[sample.index("Oslo") : end] in "".join(text for _, text in reply.calls)


@each_syntax
def test_the_syntax_of_an_enforced_call_is_never_content(syntax):
    sample = SAMPLES[syntax]
    for end in range(sample.index("weather"), len(sample) if syntax != "gpt-oss" else 90):
        assert parse(parser_for(syntax, "required"), [sample[:end]]).content == ""


@each_syntax
def test_an_enforced_call_streams_its_arguments(syntax):
    sample = SAMPLES[syntax]
    deltas = parser_for(syntax, "required").feed(sample[: sample.index("lo")])
    assert "".join(d.text for d in deltas if isinstance(d, CallArguments)) == '{"city": "Os'


@each_syntax
def test_a_call_to_an_unknown_tool_is_content(syntax):
    text = SAMPLES[syntax].replace("weather", "wether").replace("clock", "cloak")
    reply = parsed(syntax, text)
    assert (reply.calls, reply.content) == ((), text.replace("<|end|>", ""))


@each_syntax
@pytest.mark.parametrize("text", ["", " a < b \n", '{"name": "Ada"}', '{"name": "clock"}', "[1]"])
def test_an_answer_is_left_as_it_is(syntax, text):
    assert parsed(syntax, text, answer=Grammar.json_object()) == Parsed(text)
    assert parsed(syntax, text, "none") == Parsed(text)


def test_text_goes_out_as_soon_as_it_is_certain():
    parser = parser_for("qwen3")
    assert parser.feed("<think>\nHm") == [Reasoning("Hm")]
    assert parser.feed("\n</think>\n\nSo <tool") == [Content("So")]
    assert parser.feed("s") == [Content(" <tools")]
    assert parser_for("llama3").feed('{"answer') == [Content('{"answer')]


@pytest.mark.parametrize(
    ("text", "content", "calls"),
    [
        (f"Let me look.\n\n{HERMES_CALL}\n", "Let me look.", [OSLO]),
        (f"{HERMES_CALL}\nOne moment.", "One moment.", [OSLO]),
        (f"<tool_call>{CALL}", "", [OSLO]),
        (f"Use <tool_call> so: {HERMES_CALL}", "Use <tool_call> so:", [OSLO]),
        (f'<tool_call>{{"arguments": {ARGUMENTS}, "name": "weather"}}</tool_call>', "", [OSLO]),
        ('<tool_call>{"name": "clock"}</tool_call>', "", [NOW]),
        ('<tool_call>{"name": "clock", "arguments": "{}"}</tool_call>', "", [NOW]),
        (
            '<tool_call>{"name": "weather", "arguments": {"city": "}</tool_call>\n"}}</tool_call>',
            "",
            [("weather", {"city": "}</tool_call>\n"})],
        ),
    ],
)
def test_the_liberties_that_models_take(text, content, calls):
    reply = parsed("qwen3", text)
    assert (reply.content, reply.loaded_calls) == (content, calls)


@pytest.mark.parametrize(
    "arguments", ["{city: 1}", '{"a": NaN}', "[1]", "7", "[" * 2000 + "]" * 2000]
)
def test_a_call_without_valid_arguments_is_content(arguments):
    text = f'So: <tool_call>{{"name": "weather", "arguments": {arguments}}}</tool_call> '
    assert parsed("qwen3", text) == Parsed(text)


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "42", "42"),
        ({"type": "string"}, " a\n\n", " a\n\n"),
        ({"type": "integer"}, "42", 42),
        ({"type": "integer"}, "many", "many"),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, '[1, "a"]', [1, "a"]),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "None", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "42", "42"),
        ({"$ref": "#/properties/b"}, "42", "42"),
        ({"enum": ["1", 2]}, "1", "1"),
        ({"enum": ["1", 2]}, "2", 2),
        ({"enum": ["1", True]}, "1", "1"),
        ({"type": ["string", "integer"], "minimum": 10}, "5", "5"),
        ({"type": ["string", "integer"], "minimum": 10}, "10", 10),
        ({"type": ["string", "array"], "items": {"type": "integer"}}, '["a"]', '["a"]'),
        ({"type": ["string", "array"], "items": {"type": "integer"}}, "[1]", [1]),
        ({"type": ["string", "object"], "required": ["b"]}, '{"c": 1}', '{"c": 1}'),
        ({"type": ["string", "object"], "required": ["b"]}, '{"c": 1, "b": 2}', {"b": 2, "c": 1}),
        ({}, "4.5", 4.5),
        ({}, "NaN", "NaN"),
    ],
    ids=str,
)
def test_the_schema_gives_a_bare_parameter_its_type(schema, text, value):
    tools = [tool("f", "", a=schema, b={"type": "string"})]
    call = f"<tool_call>\n<function=f>\n<parameter=a>\n{text}\n</parameter>\n</function>"
    assert parsed("qwen3.5", call, tools=tools).loaded_calls == [("f", {"a": value})]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("\n<think>\nHm.\n</think>\n\nYes. ", {}, Parsed("Yes. ", "Hm.")),
        ("<think>\n\n</think>\n\nYes.", {}, Parsed("Yes.")),
        ("<think>Hm, <", {}, Parsed("", "Hm, <")),
        ("Say <think>a</think>", {}, Parsed("Say <think>a</think>")),
        ("<think>a</think>", {"thinking": None}, Parsed("<think>a</think>")),
        ("Hm.\n</think>\n\nYes.", {"is_thinking": True}, Parsed("Yes.", "Hm.")),
        ("<think>Hm.</think>Yes.", {"is_thinking": True}, Parsed("Yes.", "Hm.")),
        (f"<think>{HERMES_CALL}</think>No.", {}, Parsed("No.", HERMES_CALL)),
    ],
)
def test_reasoning(text, options, expected):
    assert parsed("qwen3", text, **options) == expected


def test_the_channels_of_gpt_oss():
    text = (
        "<|channel|>analysis<|message|>Hm.<|end|>"
        "<|start|>assistant<|channel|>commentary<|message|>Well. <|end|>"
        "<|start|>assistant<|channel|>final<|message|>Yes."
    )
    assert parsed("gpt-oss", text, "none") == Parsed("Well. Yes.", "Hm.")
    assert parsed("gpt-oss", text[: text.index("mentary")], "none") == Parsed("", "Hm.")


@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_custom_tools_input_is_unescaped_however_it_is_split(choice):
    tools = [{"type": "custom", "custom": {"name": "run"}}]
    call = r'<tool_call>{"name": "run", "arguments": {"input": "a\"\\\n\ud83d\ude00\ud83d!"}}'
    assert parsed("qwen3", call, choice, tools).calls == (("run", 'a"\\\n😀\ufffd!'),)
