"""Qwen 3.5 and Qwen3-Coder. Strings are written bare, so only the schema tells 42 from "42".

<tool_call>
<function=weather>
<parameter=city>
Oslo
</parameter>
</function>
</tool_call>
"""

from collections.abc import Sequence

from surefoot.chat.parsing.lark import Lark, without
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.parsing.syntaxes.hermes import CLOSER, OPENER, tagged_calls_rule
from surefoot.chat.parsing.syntaxes.json_calls import dumped, loaded
from surefoot.chat.tools import schemas
from surefoot.chat.tools.choice import Tool, ToolChoice
from surefoot.chat.tools.schemas import Schema, Search
from surefoot.grammar.budget import check_choices
from surefoot.grammar.rules import either, quoted
from surefoot.grammar.schemas.lark import any_of, further_key, text_conditions
from surefoot.grammar.schemas.members import Notation, listed_members, member_rules
from surefoot.grammar.schemas.shapes import Constant, Object, Text, Value, exact_object, kind_of
from surefoot.grammar.schemas.writer import further_members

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
        root = tools.by_name[name].schema
        search = Search(root)
        forms = [(schemas.properties(form), form) for form in search.alternatives(root)]
        reply.arguments("{")
        separator = ""
        while (yield from reader.expect("<parameter=", "</function>")) != "</function>":
            key = yield from reader.enclosed(">")
            yield from reader.take("\n")
            reply.arguments(f"{separator}{dumped(key)}: ")
            yield from _read_value(reader, reply, _choices(key, forms, search), search)
            separator = ", "
        reply.arguments("}")
        reply.end_call()
        yield from reader.take_spaced(CLOSER)

    def calls_rule(self, lark: Lark, expected: Expected) -> str:
        functions = either(map(_Functions(lark).rule, expected.tools.callable))
        return tagged_calls_rule(lark, functions, expected.tools)


def _choices(key: str, forms: Sequence[tuple[Schema, Schema]], search: Search) -> list[Schema]:
    """`forms` are the tool's alternatives, each after its properties."""
    parts = [
        listed.get(key, "patternProperties" in form or form.get("additionalProperties", not listed))
        for listed, form in forms
    ]
    return (search.alternatives({"anyOf": parts}) if parts else []) or search.alternatives(True)


def _read_value(
    reader: Reader, reply: Reply, choices: list[Schema], search: Search
) -> Reading[None]:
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
        reply.arguments(_typed(text, choices, search))


def _typed(text: str, choices: list[Schema], search: Search) -> str:
    """Text that could be either is a string only if it fits no other choice. Text that is not JSON
    is a string whatever the choices, for the caller to judge."""
    try:
        value = loaded(_CONSTANTS.get(text.strip(), text))
        if all(choice["type"] != "string" for choice in choices):
            return dumped(value)
        fits = not isinstance(value, str) and search.admits(choices, value)
        return dumped(value if fits else text)
    except MalformedError:
        return dumped(text)


class _Functions:
    def __init__(self, lark: Lark) -> None:
        self._lark = lark
        self._notation = Notation(self._keys, "", '"</function>"', '"</function>"')
        self._values: dict[Value, str] = {}

    def rule(self, tool: Tool) -> str:
        check_choices(len(tool.arguments.choices))
        forms = [
            self._parameters(shape if isinstance(shape, Object) else _as_object(shape.value))
            for shape in tool.arguments.choices
            if isinstance(shape, Object | Constant)
        ]
        return self._lark.rule(quoted(f"<function={tool.name}>\n") + " " + either(forms))

    def _parameters(self, shape: Object) -> str:
        members = listed_members(shape, self._value)
        further = []
        for pattern, value in further_members(shape):
            key = further_key(self._lark, shape, pattern, r"/[^<>\n]+/")
            opening = self._lark.terminal(rf'"<parameter=" {key} ">\n"')
            further.append(f"{opening} {self._value(value)}")
        return member_rules(self._lark, shape, members, further, self._notation)

    def _keys(self, keys: list[str]) -> str:
        return any_of(self._lark, [f"<parameter={key}>\n" for key in keys])

    def _value(self, value: Value) -> str:
        if value not in self._values:
            self._values[value] = self._lark.rule(either(self._choices(value)) + r' "\n"')
        return self._values[value]

    def _choices(self, value: Value) -> list[str]:
        """The lexer cannot go back, so where any text will do, that is the only choice."""
        lark, end = self._lark, "\n" + _END
        rules, words, rest = [], [], Value(value.label)
        for shape in value.choices:
            if isinstance(shape, Text):
                conditions = text_conditions(lark, shape)
                rules.append(lark.ending_with(end, without(_END), *conditions))
                if not conditions:
                    return rules[-1:]
            elif isinstance(shape, Constant) and kind_of(shape) == "string":
                words.append(shape.value)
            elif isinstance(shape, Constant) and kind_of(shape) in ("boolean", "null"):
                words += str(shape.value), dumped(shape.value)
            else:
                rest.choices.append(shape)
        check_choices(len(rules))
        if words:
            rules.append(any_of(lark, [word + end for word in words]))
        if rest.choices:
            rules.append(f"{lark.json(rest)} {quoted(end)}")
        return rules


def _as_object(constant: dict[str, object]) -> Object:
    return exact_object({key: Value(key, [Constant(value)]) for key, value in constant.items()})
