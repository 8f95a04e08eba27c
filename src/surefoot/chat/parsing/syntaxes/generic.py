"""For models that have no syntax of their own. A grammar holds them to one call on each line:

{"name": "weather", "arguments": {"city": "Oslo"}}
"""

import json

from surefoot.chat.messages import Message, paragraphs, with_instructions
from surefoot.chat.parsing.lark import Lark, series
from surefoot.chat.parsing.reader import Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.parsing.syntaxes.json_calls import bare_call_rule, read_call_object
from surefoot.chat.tools.choice import ToolChoice
from surefoot.chat.tools.listing import describe_tool
from surefoot.grammar.rules import ANY_TEXT, quoted

_HOW_TO_CALL = (
    'To call a function, reply with only this JSON: {"name": "<function name>", "arguments": {...}}'
)

# Told but not shown, small models never call anything. The order matters too: they lean towards
# whichever kind of answer they saw last.
_EXAMPLES = (
    ("Good morning!", "Good morning! How can I help?"),
    ("Set an alarm for 7:30.", '{"name": "set_alarm", "arguments": {"time": "7:30"}}'),
    ('Result of set_alarm: {"set": true}', "Your alarm is set for 7:30."),
    ("What is the capital of Peru?", "The capital of Peru is Lima."),
    (
        "What is the price of ACME stock?",
        '{"name": "get_stock_price", "arguments": {"symbol": "ACME"}}',
    ),
    ('Result of get_stock_price: {"usd": 12}', "ACME stock costs 12 dollars."),
)


class Generic(Syntax):
    def fit_messages(self, messages: list[Message]) -> list[Message]:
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
                name = names.get(message["tool_call_id"]) or message.get("name") or "the function"
                message = {"role": "user", "content": f"Result of {name}: {content}"}
            if follows_result and message["role"] == "user":  # Many templates insist on turns.
                turns[-1].append(message)
            else:
                turns.append([message])
            follows_result = role == "tool"
        return list(map(_joined, turns))

    def enforces_calls(self, expected: Expected) -> bool:
        return expected.tools.required or (bool(expected.tools.callable) and not expected.answer)

    def read_calls(self, reader: Reader, reply: Reply, tools: ToolChoice) -> Reading[None]:
        yield from read_call_object(reader, reply, is_marked=False)

    def calls_rule(self, lark: Lark, expected: Expected) -> str:
        call = bare_call_rule(lark, expected, "arguments")
        return series(call, r'"\n"', many=expected.tools.parallel)

    def answer_rule(self, lark: Lark, expected: Expected) -> str:
        if expected.answer:
            return lark.nested(expected.answer)
        text = r"/\s{0,4}[^\s{](?s:.*)/"
        if expected.thinking:  # Or the text would swallow a thought, and the call after it.
            text += rf" & ~(/\s*/ {quoted(expected.thinking.opener)} {ANY_TEXT})"
        return lark.terminal(text)


def _joined(turn: list[Message]) -> Message:
    if len(turn) == 1:
        return turn[0]
    return {**turn[-1], "content": "\n".join(str(message["content"]) for message in turn)}


def with_tools(messages: list[Message], tools: ToolChoice, *, lists_them: bool) -> list[Message]:
    """Tells the model how to call them. With only one, that it must call, it needs no examples."""
    listing = "\n".join(["You can call these functions:", *map(describe_tool, tools.callable)])
    has_choice = not tools.required or len(tools.callable) > 1
    rules = [_HOW_TO_CALL]
    if not tools.required:
        rules.append("If no function is needed, answer in plain text.")
    if has_choice:
        rules.append("The first exchanges are only examples, with other functions.")
    text = paragraphs(listing if lists_them else "", "\n".join(rules))
    system, *rest = with_instructions(messages, text)
    examples = [
        {"role": role, "content": content}
        for exchange in (_EXAMPLES if has_choice else ())
        for role, content in zip(("user", "assistant"), exchange, strict=True)
    ]
    return [system, *examples, *rest]
