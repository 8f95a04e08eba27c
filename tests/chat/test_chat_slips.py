"""What real models write in place of their syntax is read too, with its grammar and without."""

import json

import pytest
from chat_models import HI, NOW, OSLO, TOOLS, Parsed, parse, plan_of, syntax_of
from published_calls import Published, understood
from test_chat_grammars import THINKING, spoken

from surefoot.chat.parsing.parser import ReplyParser
from surefoot.chat.parsing.syntaxes.base import Expected
from surefoot.chat.tools.choice import choose_tools

JSON = '{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}'
FUNCTION = (
    "<function=weather>\n<parameter=city>\nOslo\n</parameter>\n<parameter=days>\n2\n</parameter>\n"
    "</function>"
)
CLOCK = "<tool_call>\n<function=clock>\n</function>\n</tool_call>"
ORDER = (
    "<tool_call>\n<function=order>\n<parameter=code>\n7\n</parameter>\n<parameter=items>\n"
    '[{"name": "a"}]\n</parameter>\n</function>\n</tool_call>'
)
UNCLOSED = "<tool_call>\n<function=order>\n<parameter=code>\na"
ORDERED = ("order", {"code": "7", "items": [{"name": "a"}]})


def city(name):
    return "weather", {"city": name}


def weather(body):
    return f"</think><tool_call>\n<function=weather>\n<parameter=city>{body}\n</tool_call>"


def unheld(family, text):
    syntax, tools = syntax_of(family), choose_tools(TOOLS, "auto", None, None, parallel=True)
    expected = Expected(tools, thinking=syntax.thinking, is_thinking=family == "qwen3.5")
    whole = parse(ReplyParser(syntax, expected), [text])
    assert parse(ReplyParser(syntax, expected), text) == whole
    return whole


CASES = [
    ("qwen3.5", f"Hm.</think>\n\nSo:\n{FUNCTION}", "So:", "Hm.", [OSLO]),
    ("qwen3.5", f"</think>{FUNCTION}\n</tool_call>\n{FUNCTION}", "", "", [OSLO, OSLO]),
    ("qwen3.5", f"Hm.\n\n<tool_call>\n{FUNCTION}\n</tool_call>\n{CLOCK}", "", "Hm.", [OSLO, NOW]),
    ("qwen3.5", f"Hm.\n{FUNCTION}\n", "", "Hm.", [OSLO]),
    ("qwen3.5", f"Like {CLOCK}?</think>No.", "No.", f"Like {CLOCK}?", []),
    ("qwen3.5", f"{CLOCK}\n</think>{FUNCTION}", "", CLOCK, [OSLO]),
    *(
        ("qwen3.5", weather(f"\n{value}\n</parameter>\n</function>"), "", "", [city(value)])
        for value in (
            "a </parameter> b",
            "<a></parameter></a>",
            "a\n</parameter>\nb",
            "<function>\nx\n</function>\nrest",
            "<ps>\n<parameter>\nx\n</parameter>\n<parameter>\ny\n</parameter>\n</ps>",
        )
    ),
    ("qwen3.5", weather("Oslo</parameter></function>"), "", "", [city("Oslo")]),
    ("qwen3.5", weather("\nOslo\n</function>") + f"\n{ORDER}", "", "", [city("Oslo"), ORDERED]),
    ("qwen3.5", weather("Oslo</function>") + ORDER, "", "", [city("Oslo"), ORDERED]),
    ("qwen3.5", weather("\nOslo\n<parameter=days>\n2\n</parameter>\n</function>"), "", "", [OSLO]),
    ("qwen3.5", f"</think>\n\n```json\n{JSON}\n```", "", "", [OSLO]),
    ("qwen3.5", weather("\nOslo") + f"\n{ORDER}", "", "", [city("Oslo"), ORDERED]),
    *(
        (
            "qwen3.5",
            f"</think>{UNCLOSED}{end}\n{ORDER}",
            "",
            "",
            [("order", {"code": "a"}), ORDERED],
        )
        for end in ("", "\n</tool_call>", "\n</function>", "\n</function>\n</tool_call>")
    ),
    ("qwen3.5", f"Hm.\n{CLOCK}\n</think>\n", "", "Hm.", [NOW]),
    ("qwen3", f"{JSON}\n</tool_call>", "", "", [OSLO]),
    ("qwen3", f"<tool_call>\n{json.dumps(json.loads(JSON), indent=2)}", "", "", [OSLO]),
    (
        "llama3",
        '<|python_tag|>{"type": "function", "name": "clock", "parameters": {}}',
        "",
        "",
        [NOW],
    ),
    ("qwen3", JSON, "", "", [OSLO]),
    ("qwen3", f"Let me look.\n```json\n[{JSON}, {JSON}]\n```\n", "Let me look.", "", [OSLO, OSLO]),
    ("qwen3", f"<think>Hm.\n<tool_call>\n{JSON}\n</tool_call>", "", "Hm.", [OSLO]),
    ("qwen3", "</think>\n\nYes.", "Yes.", "", []),
    ("mistral", f"So:\n{JSON}", "So:", "", [OSLO]),
    ("llama3", f"```\n{JSON}\n```", "", "", [OSLO]),
    ("smollm3", f"<think>Hm.</think>\n<tool_call>\n{JSON}\n</tool_call>", "", "Hm.", [OSLO]),
    ("gemma4", "<|tool_call>call:weather{city:'AB-7'}<tool_call|>", "", "", [city("AB-7")]),
    ("gemma4", "<|tool_call>call:weather{city: 'it's\\n'}", "", "", [city("it's\n")]),
    ("gemma4", '<|tool_call>call:weather{"city": "A"}<tool_call|>', "", "", [city("A")]),
]


@pytest.mark.parametrize(("family", "text", "content", "reasoning", "calls"), CASES)
def test_a_slip(family_model, family, text, content, reasoning, calls):
    llm = family_model(family)
    held = spoken(llm, plan_of(llm, HI, tools=TOOLS, template_kwargs=THINKING), text)
    for reply in (unheld(family, text), held):
        assert reply
        assert (reply.content, reply.reasoning, reply.loaded_calls) == (content, reasoning, calls)


@pytest.mark.parametrize(
    "text",
    [
        f"Send this:\n```json\n{JSON}\n```\nand wait.",
        '{"name": "Ada", "arguments": {}}',
        '```json\n{"name": "weather"}\n```',
        "f is <function f at 0x1>\n[1]\n{}\n```python\n",
    ],
)
def test_what_only_looks_like_a_call_is_content(text):
    assert unheld("qwen3", text) == unheld("qwen3.5", "</think>" + text) == Parsed(text)


def test_prose_about_the_syntax_is_not_forced_into_a_call(family_model):
    llm, text = family_model("qwen3.5"), "You write <function=NAME> to call."
    assert spoken(llm, plan_of(llm, HI, tools=TOOLS), "</think>" + text) == Parsed(text)


@pytest.mark.parametrize("name", ["Kimi-K3", "MiniMax-M2", "openbmb-MiniCPM5-1B", "GLM-4.6"])
def test_a_closed_string_keeps_its_tags_and_its_last_line_break(name, tmp_path):
    published, text = Published(name), "<function>\n</invoke>\n</function>\n</param><a>\n"
    calls = (("edit_file", {"path": text, "text": "x\n"}),)
    with published.model(tmp_path, has_control_tokens=False) as llm:
        assert understood(llm, published.text("", calls)).calls == calls
