"""gpt-oss, whose format is called Harmony. Tools are declared as TypeScript's types are.

The sentences of the system message, and the odd spacing of nested types, are those of its
published prompts.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date

from surefoot.chat.messages import Message, paragraphs
from surefoot.chat.templates.families.base import (
    Chat,
    FamilyFormat,
    as_json,
    functions_called,
    part_of,
    required_names,
)
from surefoot.errors import ChatTemplateError

_IDENTITY = "You are ChatGPT, a large language model trained by OpenAI."
_CHANNELS = (
    "# Valid channels: analysis, commentary, final. Channel must be included for every message."
)
_CALLS_CHANNEL = "Calls to these tools must go to the commentary channel: 'functions'."

_SIMPLE_TYPES = {"string": "string", "number": "number", "integer": "number", "boolean": "boolean"}
_LONGEST_ITEM_TYPE = 50
_INDENT = " " * 16


class GptOss(FamilyFormat):
    thought_end = "<|end|>"

    def history(self, chat: Chat) -> Iterator[str]:
        yield _message("system", _preamble(chat))
        if developer := _instructions(chat.system) + _namespace(chat.tools):
            yield _message("developer", developer)
        turns = chat.turns
        finals = (at for at, each in enumerate(turns) if _is_final(each))
        last_final = max(finals, default=-1)  # The thoughts that led to an answer are forgotten.
        called = None
        for at, message in enumerate(turns):
            role, content = message["role"], message["content"]
            if functions := functions_called(message):
                if at > last_final and (thought := message.get("thinking") or content):
                    yield _message("assistant<|channel|>analysis", thought)
                if functions[1:]:
                    raise ChatTemplateError("This chat format has one call in each message")
                called = f"functions.{functions[0]['name']}"
                header = f"assistant to={called}<|channel|>commentary json"
                yield _message(header, as_json(functions[0]["arguments"]), "<|call|>")
            elif role == "assistant":
                called = None
                yield _message("assistant<|channel|>final", content)
            elif role == "tool":
                if not called:
                    raise ChatTemplateError("A tool's result must follow the message with its call")
                yield _message(f"{called} to=assistant<|channel|>commentary", as_json(content))
            elif role == "system":
                yield _message("developer", _instructions(content))
            else:
                yield _message(role, content)

    def reply_start(self, chat: Chat) -> str:
        return "<|start|>assistant"


def _message(header: str, text: str, end: str = "<|end|>") -> str:
    return f"<|start|>{header}<|message|>{text}{end}"


def _is_final(message: Message) -> bool:
    return message["role"] == "assistant" and "tool_calls" not in message


def _preamble(chat: Chat) -> str:
    identity = chat.variables.get("model_identity", _IDENTITY)
    return paragraphs(
        f"{identity}\nKnowledge cutoff: 2024-06\nCurrent date: {date.today():%Y-%m-%d}",
        f"Reasoning: {chat.variables.get('reasoning_effort', 'medium')}",
        f"{_CHANNELS}\n{_CALLS_CHANNEL}" if chat.tools else _CHANNELS,
    )


def _instructions(text: str | None) -> str:
    return f"# Instructions\n\n{text}\n\n" if text else ""


def _namespace(tools: Sequence[Message]) -> str:
    if not tools:
        return ""
    opening = ("# Tools", "## functions", "namespace functions {")
    declarations = (_declaration(tool["function"]) for tool in tools)
    return paragraphs(*opening, *declarations, "} // namespace functions")


def _declaration(function: Message) -> str:
    members = [_parameter(name, part) for name, part in _members(function.get("parameters"))]
    argument = "_: {\n" + "".join(members) + "}" if members else ""
    return f"// {function.get('description', '')}\ntype {function['name']} = ({argument}) => any;"


def _members(schema: object) -> list[tuple[str, object]]:
    """Optional ones are named with a question mark."""
    properties, required = part_of(schema, "properties"), set(required_names(schema))
    pairs = properties.items() if isinstance(properties, Mapping) else ()
    return [(name if name in required else f"{name}?", part) for name, part in pairs]


def _parameter(name: str, schema: object) -> str:
    line = f"{name}: {_type(schema)}"
    if isinstance(schema, Mapping) and "default" in schema:
        default, is_enum = schema["default"], bool(schema.get("enum"))
        is_union = bool(schema.get("oneOf")) and not is_enum
        is_bare = isinstance(default, str) and (is_enum or is_union)
        line += f"{'' if is_union else ', '}// default: {default if is_bare else as_json(default)}"
    note = part_of(schema, "description")
    return (f"// {note}\n" if note else "") + f"{line},\n"


def _type(schema: object) -> str:
    kind = part_of(schema, "type")
    or_null = " | null" if part_of(schema, "nullable") else ""
    if kind == "array":
        return f"{_item_type(part_of(schema, 'items'))}[]{or_null}"
    if isinstance(kind, list) and kind:
        return " | ".join(map(str, kind))
    if isinstance(variants := part_of(schema, "oneOf"), list) and variants:
        return " | \n".join(map(_variant, variants))
    if kind == "string":
        choices = part_of(schema, "enum")
        is_enum = isinstance(choices, list) and choices
        return " | ".join(f'"{choice}"' for choice in choices) if is_enum else f"string{or_null}"
    if kind == "object":
        members = [f"{name}: \n{_INDENT}{_type(part)}" for name, part in _members(schema)]
        return "{\n" + ", ".join(members) + "}" if members else "object"
    return _SIMPLE_TYPES.get(str(kind), "any")


def _item_type(schema: object) -> str:
    name = _SIMPLE_TYPES.get(str(part_of(schema, "type"))) or _type(schema)
    return "any" if len(name) > _LONGEST_ITEM_TYPE or name == "object | object" else name


def _variant(schema: object) -> str:
    text = _type(schema)
    if note := part_of(schema, "description"):
        text += f"// {note}"
    if isinstance(schema, Mapping) and "default" in schema:
        text += f"{_INDENT}    // default: {as_json(schema['default'])}"
    return text
