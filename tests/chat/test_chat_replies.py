"""`create_chat_completion` from end to end, on replies that the tests dictate."""

import asyncio
import json

import pytest
from chat_models import (
    HI,
    NOW,
    OSLO,
    STRING,
    TOOLS,
    WITH_TOOLS,
    calling,
    load,
    prompt_of,
    render_in_transformers,
    saying,
    template_of,
)

from surefoot import AsyncLlama
from surefoot.llama_grammar import LlamaGrammar
from surefoot.model.requests import ChatRequest

CALLS = "\n".join(json.dumps({"name": name, "arguments": values}) for name, values in (OSLO, NOW))
SCHEMA = {"type": "object", "properties": {"name": STRING}, "required": ["name"]}


def joined(chunks):
    """As a client puts a stream together."""
    first, *middle, last = (chunk["choices"][0] for chunk in chunks)
    assert (first["delta"], last["delta"]) == ({"role": "assistant"}, {})
    message = {"role": "assistant", "content": ""}
    for choice in middle:
        assert choice["finish_reason"] is None
        delta = choice["delta"]
        for key in delta.keys() & {"content", "reasoning_content"}:
            message[key] = message.get(key, "") + delta[key]
        for key, text in delta.get("function_call", {}).items():
            older = message.setdefault("function_call", {})
            older[key] = older.get(key, "") + text
        for call in delta.get("tool_calls", ()):
            calls = message.setdefault("tool_calls", [])
            if call.pop("index") == len(calls):
                calls.append(call)
            else:
                calls[-1]["function"]["arguments"] += call["function"]["arguments"]
    if "tool_calls" in message:
        message["content"] = message["content"] or None
    return message, last["finish_reason"]


def answer(llm, text, **options):
    """The message, without its ids, and why it ended. A stream must give the same."""
    options = {"max_tokens": 400, "temperature": 0} | options
    whole, chunks = (
        llm.create_chat_completion(HI, logits_processor=saying(llm, text), stream=stream, **options)
        for stream in (False, True)
    )
    choice = whole["choices"][0]
    replies = [(choice["message"], choice["finish_reason"]), joined(chunks)]
    ids = [call.pop("id") for message, _ in replies for call in message.get("tool_calls", ())]
    assert len(set(ids)) == len(ids)
    assert replies[0] == replies[1]
    return replies[0]


def calls_of(message):
    functions = [call["function"] for call in message["tool_calls"]]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


@pytest.mark.parametrize("family", WITH_TOOLS)
@pytest.mark.parametrize("choice", [None, "weather"])
def test_a_call_in_the_models_own_syntax(family_model, family, choice):
    options = {"tools": TOOLS[:1], "enable_thinking": True}
    turn = calling(OSLO, reasoning_content="Hm.", thinking="Hm.")
    prompt = render_in_transformers(template_of(family), HI, **options)
    options["add_generation_prompt"] = False
    text = render_in_transformers(template_of(family), [*HI, turn], **options).removeprefix(prompt)
    message, reason = answer(
        family_model(family),
        text + "Never said",
        tools=TOOLS[:1],
        tool_choice=choice,
        chat_template_kwargs={"enable_thinking": True},
    )
    assert (message["content"], calls_of(message), reason) == (None, [OSLO], "tool_calls")
    assert message.get("reasoning_content") == ("Hm." if "Hm." in text else None)


def test_the_shape_of_parallel_calls(family_model):
    llm = family_model("phi3.5")
    weather = {"name": "weather", "arguments": '{"city": "Oslo", "days": 2}'}
    calls = [weather, {"name": "clock", "arguments": "{}"}]
    message = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"type": "function", "function": function} for function in calls],
        "function_call": weather,
    }
    assert answer(llm, CALLS, tools=TOOLS[:2], tool_choice="required") == (message, "tool_calls")


def test_parallel_calls_can_be_forbidden(family_model):
    options = {"tools": TOOLS[:2], "tool_choice": "required", "parallel_tool_calls": False}
    assert calls_of(answer(family_model("phi3.5"), CALLS, **options)[0]) == [OSLO]


def test_a_call_that_is_cut_off_is_not_said_to_be_ready(family_model):
    llm, cut = family_model("phi3.5"), CALLS[: CALLS.index("lo")]
    count = len(llm.tokenize(cut))
    message, reason = answer(llm, CALLS, tools=TOOLS, max_tokens=count)
    assert (message["function_call"]["arguments"], reason) == ('{"city": "Os', "length")
    again = prompt_of(llm, [*HI, message, {"role": "user", "content": "Go on"}], tools=TOOLS)
    assert '{"city": "Os"}' in again


@pytest.mark.parametrize(
    ("family", "text", "stop", "expected"),
    [
        ("qwen3", "<think>\na. b\n</think>\n\nYes. No", ".", ("Yes", "a. b")),
        ("qwen3", "\n<think>\na\nb\n</think>\n\nYes\nNo", "\n", ("Yes", "a\nb")),
        ("qwen3", "<think>a</think>b<c", "<", ("b", "a")),
        ("qwen3", "<thing", "<", ("", None)),
        ("qwen3.5", "a\n\nb</think>\n\nYes\n\nNo", "\n\n", ("Yes", "a\n\nb")),
        (
            "gpt-oss",
            "<|channel|>analysis<|message|>Hm a<|end|><|channel|>final<|message|>Yeah",
            "a",
            ("Ye", "Hm a"),
        ),
    ],
)
def test_a_stop_string_counts_only_in_the_content(family_model, family, text, stop, expected):
    message, reason = answer(family_model(family), text, stop=stop)
    assert (message["content"], message.get("reasoning_content"), reason) == (*expected, "stop")


def test_a_stop_string_does_not_cut_a_call(family_model):
    message, reason = answer(family_model("phi3.5"), CALLS, tools=TOOLS, stop=["lo", "\n"])
    assert (calls_of(message), reason) == ([OSLO, NOW], "tool_calls")


def test_the_tokens_of_a_thought_are_counted(family_model):
    llm, thought = family_model("qwen3"), "<think>\nIs it?\n</think>"
    request = ChatRequest(HI, processors=[saying(llm, thought + "Yes")])
    finish = llm.core_model.reply(request).run()[-1]
    assert finish.reasoning_tokens == len(llm.tokenize(thought, add_bos=False, special=True))


def test_under_auto_arguments_stream_and_a_slip_is_steered(family_model):
    llm = family_model("qwen3", True)
    text = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo", "days": 2X}'
    bias = {llm.tokenize("}", add_bos=False)[0]: 100}  # What it would say in place of X.
    options = {"tools": TOOLS, "logit_bias": bias, "logits_processor": saying(llm, text)}
    chunks = llm.create_chat_completion(HI, stream=True, max_tokens=200, **options)
    calls = [call for each in chunks for call in each["choices"][0]["delta"].get("tool_calls", ())]
    pieces = [call["function"]["arguments"] for call in calls]
    assert (json.loads("".join(pieces)), len(pieces) > 10) == (OSLO[1], True)


def test_without_parallel_calls_a_reply_ends_with_its_first(family_model):
    llm, call = family_model("qwen3"), f"<tool_call>\n{CALLS.splitlines()[1]}\n</tool_call>"
    options = {"tools": TOOLS, "parallel_tool_calls": False}
    reply = llm.create_chat_completion(HI, logits_processor=saying(llm, call * 9), **options)
    assert calls_of(reply["choices"][0]["message"]) == [NOW]
    assert reply["usage"]["completion_tokens"] == len(llm.tokenize(call, False, special=True))


def test_without_tools_a_call_is_content(family_model):
    text = f"<tool_call>\n{CALLS}\n</tool_call>\n"
    assert answer(family_model("qwen3"), text)[0] == {"role": "assistant", "content": text}


@pytest.mark.parametrize(
    "constraint",
    [
        {"type": "json_object"},
        {"type": "json_object", "schema": SCHEMA},
        {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA, "strict": True}},
        LlamaGrammar.from_json_schema(SCHEMA),
    ],
)
def test_json_after_a_thought_is_cut_by_no_stop_string(family_model, constraint):
    content = '{"name": "THE END"}'
    text = f"Hm.\n</think>\n\n{content} and more"
    options = {"response_format" if isinstance(constraint, dict) else "grammar": constraint}
    message, reason = answer(family_model("qwen3.5"), text, stop="END", **options)
    assert (json.loads(message["content"]), reason) == (json.loads(content), "stop")
    assert message["reasoning_content"] == "Hm."


def test_a_grammar_holds_the_content(llm):
    grammar = LlamaGrammar.from_string('root ::= "yes" | "no"')
    assert (
        answer(llm, "not", grammar=grammar, response_format={"type": "text"})[0]["content"] == "no"
    )


def test_template_keywords_of_the_call_add_to_those_of_the_model(tmp_path):
    llm = load(tmp_path, "{{ a }}{{ b }}", chat_template_kwargs={"a": 1, "b": 2})
    llm.create_chat_completion(HI, max_tokens=1, chat_template_kwargs={"b": 3})
    assert llm.detokenize(llm.eval_tokens) == b"13"


def test_log_probabilities_cover_the_tokens_of_calls_too(family_model):
    llm = family_model("phi3.5")
    whole, chunks = (
        llm.create_chat_completion(
            HI, tools=TOOLS, logits_processor=saying(llm, CALLS), logprobs=True, stream=stream
        )
        for stream in (False, True)
    )
    scored = whole["choices"][0]["logprobs"]["content"]
    assert "".join(each["token"] for each in scored) == CALLS
    streamed = [chunk["choices"][0]["logprobs"] for chunk in chunks]
    assert [each for part in streamed if part for each in part["content"]] == scored


def test_batches_and_coroutines_call_tools_too(family_model):
    llm = family_model("phi3.5")
    requests = [{"messages": HI, "logits_processor": saying(llm, CALLS)} for _ in range(3)]
    replies = llm.batch(requests[:2], tools=TOOLS)
    replies.append(asyncio.run(AsyncLlama(llm).create_chat_completion(**requests[2], tools=TOOLS)))
    assert [calls_of(reply["choices"][0]["message"]) for reply in replies] == [[OSLO, NOW]] * 3
