"""For models that have no syntax of their own. A grammar holds them to one call on each line:

{"name": "weather", "arguments": {"city": "Oslo"}}
"""

import json
from collections.abc import Sequence

from surefoot.chat import schemas
from surefoot.chat.lark import Lark, series
from surefoot.chat.messages import Message, paragraphs, with_instructions
from surefoot.chat.reader import Reader, Reading
from surefoot.chat.reply import Reply
from surefoot.chat.schemas import Schema
from surefoot.chat.syntaxes.base import Expected, Syntax
from surefoot.chat.syntaxes.json_calls import bare_call_rule, read_call_object
from surefoot.chat.tools import Tool, ToolChoice

_HOW_TO_CALL = (
    'To call a function, reply with only this JSON: {"name": "<function name>", "arguments": {...}}'
)
_WHEN_TO_CALL = (
    "If no function is needed, answer in plain text. "
    "The first six exchanges are only examples, with other functions."
)

# Told but not shown, small models never call anything. The order matters too: they lean towards
# whichever kind of answer they saw last.
_EXAMPLES = (
    ("Good morning!", "Good morning! How can I help?"),
    ("Set an alarm for 7:30.", '{"name": "set_alarm", "arguments": {"time": "7:30"}}'),
    ('Result of set_alarm: {"set": true}', "Your alarm is set for 7:30."),
    ("What is the longest river in Africa?", "The Nile."),
    (
        "What's the price of ACME stock?",
        '{"name": "get_stock_price", "arguments": {"symbol": "ACME"}}',
    ),
    ('Result of get_stock_price: {"usd": 12}', "ACME stock costs 12 dollars."),
)

_DEEPEST = 4  # Of the types in a listing. A schema may hold itself.


class Generic(Syntax):
    def fit_messages(self, messages: list[Message]) -> list[Message]:
        """Calls become what the assistant says, and results what the user says."""
        fitted: list[Message] = []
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
                earlier = fitted.pop()["content"]
                message = {**message, "content": f"{earlier}\n{message['content']}"}
            fitted.append(message)
            follows_result = role == "tool"
        return fitted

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
        return r"/\s{0,4}[^\s{](?s:.*)/"


def with_tools(messages: list[Message], listed: Sequence[Tool], *, required: bool) -> list[Message]:
    listing = "\n".join(["You can call these functions:", *map(_describe, listed)])
    how = _HOW_TO_CALL if required else f"{_HOW_TO_CALL}\n{_WHEN_TO_CALL}"
    system, *rest = with_instructions(messages, paragraphs(listing if listed else "", how))
    examples = [
        {"role": role, "content": content}
        for exchange in (() if required else _EXAMPLES)
        for role, content in zip(("user", "assistant"), exchange, strict=True)
    ]
    return [system, *examples, *rest]


def _describe(tool: Tool) -> str:
    """Much shorter than the schema, and small models follow it better."""
    root = tool.schema
    forms = (_members(form, root, 0) for form in schemas.alternatives(root, root))
    signature = f"{tool.name}({' | '.join(forms)})"
    return f"{signature}: {tool.description}" if tool.description else signature


def _members(schema: Schema, root: Schema, depth: int) -> str:
    members = []
    for key, part in schemas.properties(schema).items():
        optional = "" if key in schemas.required(schema) else "?"
        note = part.get("description") if isinstance(part, dict) else None
        members.append(f"{key}{optional}: {_type(part, root, depth)}" + f" ({note})" * bool(note))
    return ", ".join(members)


def _type(schema: object, root: Schema, depth: int) -> str:
    names = []
    for choice in schemas.alternatives(schema, root):
        if "const" in choice:
            names.append(json.dumps(choice["const"], ensure_ascii=False))
        elif choice["type"] == "array" and "items" in choice and depth < _DEEPEST:
            names.append(f"[{_type(choice['items'], root, depth + 1)}]")
        elif choice["type"] == "object" and schemas.properties(choice) and depth < _DEEPEST:
            names.append(f"{{{_members(choice, root, depth + 1)}}}")
        else:
            names.append(str(choice["type"]))
    return "any" if names == list(schemas.TYPES) else " | ".join(names)
