"""SmolLM2 was never trained to call tools, and does so in the generic form."""

import json

import pytest
from chat_models import STRING, tool, user

from surefoot import Llama

NUMBER = {"type": "number"}
TOOLS = [
    tool("get_weather", "Get the current weather in a city", ["city"], city=STRING),
    tool("add", "Add two numbers", ["a", "b"], a=NUMBER, b=NUMBER),
]


@pytest.fixture(scope="module")
def ask(smollm_f16):
    def ask(*messages, **options):
        options = {"tools": TOOLS, "temperature": 0, "max_tokens": 40} | options
        return llm.create_chat_completion(messages, **options)["choices"][0]["message"]

    with Llama(smollm_f16, device="cpu") as llm:
        yield ask


def calls_of(message):
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_it_calls_a_tool_and_answers_from_the_result(ask):
    call = ask(question := user("What's the weather in Madrid?"))
    assert calls_of(call) == [("get_weather", {"city": "Madrid"})]
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "sunny"}
    assert "sunny" in ask(question, call, result)["content"].lower()


def test_it_answers_without_a_tool_where_none_fits(ask):
    assert "Madrid" in ask(user("What is the capital of Spain?"))["content"]


def test_it_picks_the_tool_when_one_is_required(ask):
    call = ask(user("What is 17 plus 25?"), tool_choice="required")
    assert calls_of(call) == [("add", {"a": 17, "b": 25})]


def test_it_fills_in_a_named_tool(ask):
    person = tool("Person", "", ["name", "age"], name=STRING, age={"type": "integer"})
    call = ask(user("Maria turned 61 last week."), tools=[person], tool_choice="Person")
    assert calls_of(call) == [("Person", {"name": "Maria", "age": 61})]
