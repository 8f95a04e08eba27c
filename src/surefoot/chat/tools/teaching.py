"""Tells a model about its tools, where its template does not."""

import json
from itertools import takewhile

from surefoot.chat.messages import Message, paragraphs, with_instructions
from surefoot.chat.tools.choice import ToolChoice
from surefoot.chat.tools.listing import describe_tool

_HOW_TO_CALL = (
    'To call a function, reply with only this JSON: {"name": "<function name>", "arguments": {...}}'
)


def _exchange(question: str, answer: str, *call: object) -> list[Message]:
    """A `call` is a name, its arguments and its result."""
    messages: list[Message] = [{"role": "user", "content": question}]
    if call:
        name, arguments, result = call
        function = {"name": name, "arguments": arguments}
        calls = [{"id": f"call_{name}", "type": "function", "function": function}]
        messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        messages.append({"role": "tool", "content": result, "tool_call_id": f"call_{name}"})
    return [*messages, {"role": "assistant", "content": answer}]


# Told but not shown, small models never call anything. The order matters too: they lean towards
# whichever kind of answer they saw last.
_EXAMPLES = (
    *_exchange("Good morning!", "Good morning! How can I help?"),
    *_exchange(
        "Set an alarm for 7:30.",
        "Your alarm is set for 7:30.",
        *("set_alarm", {"time": "7:30"}, '{"set": true}'),
    ),
    *_exchange("What is the capital of Peru?", "The capital of Peru is Lima."),
    *_exchange(
        "What is the price of ACME stock?",
        "ACME stock costs 12 dollars.",
        *("get_stock_price", {"symbol": "ACME"}, '{"usd": 12}'),
    ),
)


def with_tools(
    messages: list[Message], tools: ToolChoice, *, lists_them: bool, is_generic: bool
) -> list[Message]:
    """With only one tool, that it must call, a model needs no examples."""
    offered = tools.callable or tools.shown
    listing = "\n".join(["You can call these functions:", *map(describe_tool, offered)])
    has_choice = not tools.required or len(offered) > 1
    rules = [_HOW_TO_CALL] if is_generic else []
    if not tools.required:
        rules.append("If no function is needed, answer in plain text.")
    if has_choice:
        rules.append("The first exchanges are only examples, with other functions.")
    text = paragraphs(listing if lists_them else "", "\n".join(rules))
    taught = with_instructions(messages, text)
    start = len(list(takewhile(lambda each: each["role"] in ("system", "developer"), taught)))
    return [*taught[:start], *(_EXAMPLES if has_choice else ()), *taught[start:]]


def with_calls_as_text(messages: list[Message]) -> list[Message]:
    """Calls become what the assistant says, and results what the user says."""
    turns: list[list[Message]] = []
    names: dict[str, str] = {}
    follows_result = False
    for message in messages:
        role, content = message["role"], message["content"]
        if calls := message.get("tool_calls"):
            names |= {call["id"]: call["function"]["name"] for call in calls}
            lines = (json.dumps(c["function"], ensure_ascii=False, default=str) for c in calls)
            message = {"role": role, "content": paragraphs(content, "\n".join(lines))}
        elif role == "tool":
            message = result_as_text(message, names.get(message["tool_call_id"]))
        if follows_result and message["role"] == "user":  # Many templates insist on turns.
            turns[-1].append(message)
        else:
            turns.append([message])
        follows_result = role == "tool"
    return list(map(_joined, turns))


def result_as_text(result: Message, name: str | None = None) -> Message:
    name = name or result.get("name") or "the function"
    return {"role": "user", "content": f"Result of {name}: {result['content']}"}


def _joined(turn: list[Message]) -> Message:
    if len(turn) == 1:
        return turn[0]
    return {**turn[-1], "content": "\n".join(str(message["content"]) for message in turn)}
