"""Qwen 2.5 to 3.5: ChatML, with tools in the system turn and results in the user's.

The sentences about tools are those that the models were trained on.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping

from surefoot.chat.messages import Message, paragraphs
from surefoot.chat.templates.families.base import (
    Chat,
    FamilyFormat,
    as_json,
    functions_called,
    last_question,
    part_of,
    with_results_grouped,
)

JSON_CALL_EXAMPLE = (
    "return a json object with function name and arguments within <tool_call></tool_call> XML "
    'tags:\n<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>'
)
SIGNATURES = "You are provided with function signatures within <tools></tools> XML tags:"

_REMINDERS = (
    "Required parameters MUST be specified",
    "You may provide optional reasoning for your function call in natural language BEFORE the "
    "function call, but NOT after",
    "If there is no function call available, answer the question like normal with your current "
    "knowledge and do not tell the user about function calls",
)


class _Qwen(FamilyFormat):
    header, turn_end, gap = "<|im_start|>{}\n", "<|im_end|>", "\n"

    def history(self, chat: Chat) -> Iterator[str]:
        if (system := self.system_text(chat)) is not None:
            yield self.turn("system", system)
        turns = chat.turns
        question = last_question(turns)
        for at, group in with_results_grouped(turns):
            role = group[0]["role"]
            if role == "tool":
                yield self.turn("user", self.results(group))
            elif role == "assistant":
                is_current, is_last = 0 <= question < at, at == len(turns) - 1
                yield self.turn(role, self.answer(group[0], is_current, is_last))
            else:
                yield self.turn(role, self.said(group[0]))

    @abstractmethod
    def system_text(self, chat: Chat) -> str | None: ...

    @abstractmethod
    def answer(self, message: Message, is_current: bool, is_last: bool) -> str:
        """It `is_current` if it follows the last question. Earlier ones lose their thoughts."""

    def said(self, message: Message) -> str:
        return str(message["content"])

    def results(self, messages: list[Message]) -> str:
        return "\n".join(tagged("tool_response", self.said(each)) for each in messages)


class Qwen25(_Qwen):
    def system_text(self, chat: Chat) -> str | None:
        system = chat.system
        if system is None:
            system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."
        return f"{system}\n\n{_json_tools(chat)}" if chat.tools else system

    def answer(self, message: Message, is_current: bool, is_last: bool) -> str:
        return with_json_calls(message["content"], message)


class Qwen3(_Qwen):
    thought_end = "</think>"

    def system_text(self, chat: Chat) -> str | None:
        if not chat.tools:
            return chat.system
        return ("" if chat.system is None else f"{chat.system}\n\n") + _json_tools(chat)

    def answer(self, message: Message, is_current: bool, is_last: bool) -> str:
        thought, text = _thought_and_text(message, message["content"])
        whole = with_json_calls(text, message)
        if not (is_current and (thought or is_last)):
            return whole
        return _thought(thought.strip("\n")) + text.lstrip("\n") + whole[len(text) :]

    def reply_start(self, chat: Chat) -> str:
        return super().reply_start(chat) + ("" if chat.thinks(default=True) else _thought(""))


class Qwen35(_Qwen):
    thought_end = "</think>"

    def system_text(self, chat: Chat) -> str | None:
        system = chat.system and chat.system.strip()
        if not chat.tools:
            return system
        how = _how_to_call(
            "function",
            "This is the value for the second parameter\nthat can span\nmultiple lines",
            "an inner <function=...></function> block must be nested within "
            "<tool_call></tool_call> XML tags",
        )
        opening = "# Tools\n\nYou have access to the following functions:"
        return paragraphs(opening, tool_list(chat), how, system or "")

    def said(self, message: Message) -> str:
        return super().said(message).strip()

    def answer(self, message: Message, is_current: bool, is_last: bool) -> str:
        thought, text = _thought_and_text(message, self.said(message))
        opening = _thought(thought.strip()) if is_current else ""
        return opening + paragraphs(text, _xml_calls(message))

    def reply_start(self, chat: Chat) -> str:
        thought = "<think>\n" if chat.thinks(default=True) else _thought("")
        return super().reply_start(chat) + thought


class Qwen3Coder(_Qwen):
    def system_text(self, chat: Chat) -> str | None:
        if not chat.tools:
            return chat.system
        system = chat.system
        if system is None:
            system = (
                "You are Qwen, a helpful AI assistant that can interact with a computer to solve "
                "tasks."
            )
        how = _how_to_call(
            "tool",
            "value_2",
            "the tool calling block MUST begin with an opening <tool_call> tag and end with a "
            "closing </tool_call> tag.",
        )
        listing = tagged("tools", *(_xml_tool(tool["function"]) for tool in chat.tools))
        return (
            f"{system}\n\n# Tools\n\nYou have access to the following tools:\n\n{listing}\n\n{how}"
        )

    def answer(self, message: Message, is_current: bool, is_last: bool) -> str:
        calls = _xml_calls(message)
        return paragraphs(self.said(message).strip(), calls) if calls else self.said(message)

    def results(self, messages: list[Message]) -> str:
        return super().results(messages) + "\n"


def tagged(tag: str, *lines: str) -> str:
    """A tag such as `function=name` is closed by its first word."""
    return "\n".join([f"<{tag}>", *lines, f"</{tag.partition('=')[0]}>"])


def tool_list(chat: Chat) -> str:
    return tagged("tools", *map(as_json, chat.tools))


def with_json_calls(text: str, message: Message) -> str:
    calls = [tagged("tool_call", as_json(function)) for function in functions_called(message)]
    return "\n".join(filter(None, [text, *calls]))


def _json_tools(chat: Chat) -> str:
    return paragraphs(
        "# Tools",
        "You may call one or more functions to assist with the user query.",
        f"{SIGNATURES}\n{tool_list(chat)}",
        f"For each function call, {JSON_CALL_EXAMPLE}",
    )


def _thought(text: str) -> str:
    return tagged("think", text) + "\n\n"


def _thought_and_text(message: Message, content: str) -> tuple[str, str]:
    """Some clients leave the thought in the content."""
    if "reasoning_content" in message or "</think>" not in content:
        return message.get("reasoning_content", ""), content
    first, *_, last = content.split("</think>")
    return first.rpartition("<think>")[2].strip("\n"), last.lstrip("\n")


def _xml_calls(message: Message) -> str:
    return "\n".join(_xml_call(f["name"], f["arguments"]) for f in functions_called(message))


def _xml_call(name: str, arguments: Mapping[str, object]) -> str:
    parameters = (tagged(f"parameter={key}", _xml_value(value)) for key, value in arguments.items())
    return tagged("tool_call", tagged(f"function={name}", *parameters))


def _xml_value(value: object) -> str:
    return as_json(value) if isinstance(value, Mapping | list) else str(value)


def _how_to_call(noun: str, second_value: str, nesting: str) -> str:
    example = {"example_parameter_1": "value_1", "example_parameter_2": second_value}
    rules = (f"Function calls MUST follow the specified format: {nesting}", *_REMINDERS)
    return paragraphs(
        f"If you choose to call a {noun} ONLY reply in the following format with NO suffix:",
        _xml_call("example_function_name", example),
        tagged("IMPORTANT", "Reminder:", *(f"- {rule}" for rule in rules)),
    )


def _xml_tool(function: Message) -> str:
    schema = function.get("parameters", {})
    parameters = [
        tagged(
            "parameter",
            *_elements({"name": name}),
            *([f"<type>{part['type']}</type>"] if part_of(part, "type") else []),
            *_description(part),
            *_elements(part, "name", "type", "description"),
        )
        for name, part in (schema.get("properties") or {}).items()
    ]
    return tagged(
        "function",
        *_elements({"name": function["name"]}),
        *_description(function),
        tagged("parameters", *parameters, *_elements(schema, "type", "properties")),
        *_elements(function, "type", "name", "description", "parameters"),
    )


def _description(described: object) -> list[str]:
    text = part_of(described, "description")
    return [] if text is None else _elements({"description": str(text).strip()})


def _elements(values: object, *left_out: str) -> list[str]:
    pairs = values.items() if isinstance(values, Mapping) else ()
    return [f"<{key}>{_xml_value(value)}</{key}>" for key, value in pairs if key not in left_out]
