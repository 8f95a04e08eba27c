"""Gemma 4. One turn of the model's holds its calls, their results and its answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from surefoot.chat.messages import Message
from surefoot.chat.templates.families.base import (
    Chat,
    FamilyFormat,
    functions_called,
    last_question,
    part_of,
    required_names,
    with_results_grouped,
)
from surefoot.errors import ChatTemplateError

_QUOTE = '<|"|>'
_THOUGHT = re.compile(r"<\|channel>.*?(<channel\|>|\Z)|<channel\|>", re.DOTALL)
_DESCRIBING = ("description", "type", "properties", "required", "nullable")


class Gemma4Small(FamilyFormat):
    """E2B and E4B."""

    turn_end, thought_end = "<turn|>", "<channel|>"

    def history(self, chat: Chat) -> Iterator[str]:
        yield self.bos
        thinks = chat.thinks(default=False)
        if thinks or chat.tools or chat.system is not None:
            yield "<|turn>system\n" + ("<|think|>\n" if thinks else "")
            yield (chat.system or "").strip()
            yield from (f"<|tool>{_declaration(tool['function'])}<tool|>" for tool in chat.tools)
            yield "<turn|>\n"
        question, earlier_role = last_question(chat.turns), ""
        for at, message, results in _with_their_results(chat.turns):
            if (role := message["role"]) != "assistant":
                yield f"<|turn>{role}\n{message['content'].strip()}<turn|>\n"
            else:
                yield "" if earlier_role == role else "<|turn>model\n"
                yield from _answer(message, results, is_current=at > question)
            earlier_role = role

    def reply_start(self, chat: Chat) -> str:
        last = chat.messages[-1]
        is_within_turn = last["role"] == "tool" or "tool_calls" in last
        return "" if is_within_turn else "<|turn>model\n"


class Gemma4(Gemma4Small):
    def reply_start(self, chat: Chat) -> str:
        """The larger models would write an empty thought themselves."""
        start = super().reply_start(chat)
        needs_thought = start and not chat.thinks(default=False)
        return start + "<|channel>thought\n<channel|>" if needs_thought else start


def _with_their_results(turns: Sequence[Message]) -> list[tuple[int, Message, list[Message]]]:
    steps: list[tuple[int, Message, list[Message]]] = []
    for at, group in with_results_grouped(turns):
        if group[0]["role"] != "tool":
            steps.append((at, group[0], []))
        elif steps and "tool_calls" in steps[-1][1]:
            steps[-1][2].extend(group)
        else:
            raise ChatTemplateError("A tool's result must follow the message with its call")
    return steps


def _answer(message: Message, results: list[Message], *, is_current: bool) -> Iterator[str]:
    functions = functions_called(message)
    if functions and is_current and (thought := message.get("reasoning_content")):
        yield f"<|channel>thought\n{thought}\n<channel|>"
    for function in functions:
        yield f"<|tool_call>call:{function['name']}{_value(function['arguments'])}<tool_call|>"
    names = {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
    for result in results:
        name = names.get(result["tool_call_id"]) or result.get("name", "unknown")
        response = _value({"value": result["content"]})
        yield f"<|tool_response>response:{name}{response}<tool_response|>"
    yield _THOUGHT.sub("", message["content"]).strip()
    if functions and not results:
        yield "<|tool_response>"
    elif message["content"] or not results:
        yield "<turn|>\n"


def _value(value: object, key_quote: str = "") -> str:
    if isinstance(value, Mapping):
        pairs = _sorted(value)
        return _braced({f"{key_quote}{k}{key_quote}": _value(v, key_quote) for k, v in pairs})
    if isinstance(value, list):
        return f"[{','.join(_value(item, key_quote) for item in value)}]"
    if isinstance(value, str):
        return _QUOTE + value + _QUOTE
    return str(value).lower() if isinstance(value, bool) else str(value)


def _sorted(members: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return sorted(members.items(), key=lambda pair: str(pair[0]).lower())


def _braced(members: Mapping[str, str | None]) -> str:
    """Of values that are written out already. Those that are None are left out."""
    return "{" + ",".join(f"{k}:{text}" for k, text in members.items() if text is not None) + "}"


def _declaration(function: Message) -> str:
    members: dict[str, str | None] = {"description": _value(str(function.get("description", "")))}
    if schema := function.get("parameters"):
        properties = _properties(schema["properties"]) if schema.get("properties") else None
        members["parameters"] = _braced(
            {"properties": properties, "required": _required(schema), "type": _value("OBJECT")}
        )
    if response := function.get("response"):
        members["response"] = _braced({"description": _note(response), "type": _type(response)})
    return f"declaration:{function['name']}{_braced(members)}"


def _properties(properties: object) -> str:
    pairs = _sorted(properties) if isinstance(properties, Mapping) else []
    return _braced({name: _property(schema) for name, schema in pairs})


def _property(schema: object) -> str:
    kind, members = _kind(schema), {"description": _note(schema)}
    if kind == "STRING" and (choices := part_of(schema, "enum")):
        members["enum"] = _value(choices, _QUOTE)
    if kind == "ARRAY" and isinstance(items := part_of(schema, "items"), Mapping) and items:
        members["items"] = _braced({key: _of_items(key, part) for key, part in _sorted(items)})
    if part_of(schema, "nullable"):
        members["nullable"] = "true"
    if kind == "OBJECT" and isinstance(schema, Mapping):
        # Where it lists none, its other keywords are shown as if they were its properties.
        others = {key: part for key, part in schema.items() if key not in _DESCRIBING}
        members["properties"] = _properties(schema.get("properties", others))
        members["required"] = _required(schema)
    return _braced(members | {"type": _type(schema)})


def _of_items(keyword: str, part: object) -> str | None:
    if part is None:
        return None
    if keyword == "properties":
        return _properties(part)
    if keyword == "type":
        part = [str(each).upper() for each in part] if isinstance(part, list) else str(part).upper()
    return _value(part, _QUOTE)


def _note(schema: object) -> str | None:
    return _value(str(text)) if (text := part_of(schema, "description")) else None


def _required(schema: object) -> str | None:
    return _value(names) if (names := required_names(schema)) else None


def _kind(schema: object) -> str:
    return str(part_of(schema, "type") or "").upper()


def _type(schema: object) -> str:
    return _value(_kind(schema))
