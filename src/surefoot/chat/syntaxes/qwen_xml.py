"""Qwen 3.5 and Qwen3-Coder. Strings are written bare, so only the schema tells 42 from "42".

<tool_call>
<function=weather>
<parameter=city>
Oslo
</parameter>
</function>
</tool_call>
"""

from surefoot.chat import schemas
from surefoot.chat.lark import Lark, either, quoted, string_conditions, without
from surefoot.chat.reader import MalformedError, Reader, Reading
from surefoot.chat.reply import Reply
from surefoot.chat.schemas import Schema
from surefoot.chat.syntaxes.base import Expected, Syntax
from surefoot.chat.syntaxes.hermes import CLOSER, OPENER, tagged_calls_rule
from surefoot.chat.syntaxes.json_calls import dumped, loaded
from surefoot.chat.tools import Tool, ToolChoice

_END = "</parameter>"

# The template prints these as Python does.
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


class QwenXml(Syntax):
    signature = r"<tool_call>\s*<function=NAME>"
    opener = OPENER
    markers = (OPENER, CLOSER)

    def read_calls(self, reader: Reader, reply: Reply, tools: ToolChoice) -> Reading[None]:
        yield from reader.expect(OPENER)
        yield from reader.expect("<function=")
        name = yield from reader.enclosed(">")
        reply.start_call(name)
        root = next(tool.schema for tool in tools.callable if tool.name == name)
        reply.arguments("{")
        separator = ""
        while (yield from reader.expect("<parameter=", "</function>")) != "</function>":
            key = yield from reader.enclosed(">")
            yield from reader.take("\n")
            reply.arguments(f"{separator}{dumped(key)}: ")
            yield from _read_value(reader, reply, _choices(key, root), root)
            separator = ", "
        reply.arguments("}")
        reply.end_call()
        yield from reader.take_spaced(CLOSER)

    def calls_rule(self, lark: Lark, expected: Expected) -> str:
        functions = either(_function_rule(lark, tool) for tool in expected.tools.callable)
        return tagged_calls_rule(lark, functions, expected.tools)


def _choices(key: str, root: Schema) -> list[Schema]:
    return [
        choice
        for whole in schemas.alternatives(root, root)
        if (part := _parameter(key, whole)) is not False
        for choice in schemas.alternatives(part, root)
    ] or list(schemas.alternatives(True, root))


def _parameter(key: str, schema: Schema) -> object:
    listed = schemas.properties(schema)
    return listed.get(key, schema.get("additionalProperties", not listed))


def _read_value(reader: Reader, reply: Reply, choices: list[Schema], root: Schema) -> Reading[None]:
    if all(choice["type"] == "string" for choice in choices):
        reply.arguments('"')
        yield from reader.until(
            "\n" + _END, _END, sink=lambda text: reply.arguments(dumped(text)[1:-1])
        )
        yield from reader.expect(_END)
        reply.arguments('"')
    else:
        text = yield from reader.until("\n" + _END, _END)
        yield from reader.expect(_END)
        reply.arguments(_typed(text, choices, root))


def _typed(text: str, choices: list[Schema], root: Schema) -> str:
    """Text that could be either is a string only if it fits no other choice. Text that is not JSON
    is a string whatever the choices, for the caller to judge."""
    try:
        value = loaded(_CONSTANTS.get(text.strip(), text))
        if all(choice["type"] != "string" for choice in choices):
            return dumped(value)
        fits = not isinstance(value, str) and schemas.admits({"anyOf": choices}, value, root)
        return dumped(value if fits else text)
    except MalformedError:
        return dumped(text)


def _function_rule(lark: Lark, tool: Tool) -> str:
    root = tool.schema
    forms = []
    for schema in schemas.alternatives(root, root):
        parameters = []
        for key, part in schemas.properties(schema).items():
            if value := _value_rule(lark, part, root):
                rule = lark.rule(quoted(f"<parameter={key}>\n") + rf' {value} "\n"')
                parameters.append(rule if key in schemas.required(schema) else f"{rule}?")
        if schemas.takes_any_key(schema):
            value = _value_rule(lark, schema.get("additionalProperties"), root)
            parameters.append(rf'(/<parameter=[^<>\n]+>\n/ {value} "\n")*')
        forms.append(" ".join([*parameters, '"</function>"']))
    return lark.rule(quoted(f"<function={tool.name}>\n") + " " + either(forms))


def _value_rule(lark: Lark, schema: object, root: Schema) -> str:
    """The lexer cannot go back, so where any text will do, that is the only choice."""
    choices = list(schemas.alternatives(schema, root))
    strings = [choice for choice in choices if choice["type"] == "string"]
    others = [choice for choice in choices if choice["type"] != "string"]
    end = "\n" + _END
    rules = []
    for choice in strings:
        if "const" in choice:
            rules.append(quoted(choice["const"] + end))
        else:
            conditions = string_conditions(choice)
            rules.append(lark.ending_with(end, without(_END), *conditions))
            if not conditions:
                return rules[-1]
    for word, constant in _CONSTANTS.items():
        value = loaded(constant)
        kind = schemas.type_of(value)
        if any(other["type"] == kind and other.get("const", value) is value for other in others):
            rules += quoted(word + end), quoted(constant + end)
    if rest := [choice for choice in others if choice["type"] not in ("boolean", "null")]:
        rules.append(f"{lark.json(schemas.standalone({'anyOf': rest}, root))} {quoted(end)}")
    return either(rules) if rules else ""
