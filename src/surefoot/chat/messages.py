"""Checks OpenAI-shaped messages, and puts them in the one shape that templates are written for."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError

Message = Mapping[str, Any]


def checked_messages(messages: object) -> list[Message]:
    """Content is a string, calls have ids and objects for arguments, and results name a call."""
    checked: list[Message] = []
    unanswered: list[Message] = []
    for position, given in enumerate(as_list(messages, "messages", "at least one message")):
        message = _checked(given)
        legacy_call = message.pop("function_call", None)
        calls = message.pop("tool_calls", None) or ([legacy_call] if legacy_call else [])
        if calls:
            message["tool_calls"] = [
                _checked_call(call, f"call_{position}_{index}")
                for index, call in enumerate(as_list(calls, "tool_calls"))
            ]
            unanswered = list(message["tool_calls"])
        if message["role"] in ("tool", "function"):
            message["role"] = "tool"
            if call := _answered_call(message, unanswered):
                unanswered.remove(call)
            default = call["id"] if call else f"call_{position}"
            message["tool_call_id"] = str(message.get("tool_call_id") or default)
        checked.append(message)
    if not checked:
        raise InvalidArgumentError("messages must be a list of at least one message")
    return checked


def as_list(value: object, name: str, items: str = "dicts") -> list[Any]:
    """The `openai` package's objects become the dicts that they stand for."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        raise InvalidArgumentError(f"{name} must be a list of {items}, not {type(value).__name__}")
    return [_as_dict(item) for item in value]


def with_instructions(messages: list[Message], text: str) -> list[Message]:
    """Adds to the system message, which it makes if there is none."""
    first, *rest = messages
    if first["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    return [{**first, "content": paragraphs(first["content"], text)}, *rest]


def without_system_role(messages: list[Message]) -> list[Message]:
    """What system messages say opens the user's next turn."""
    result: list[Message] = []
    waiting: list[str] = []
    for message in messages:
        if message["role"] == "system":
            waiting.append(message["content"])
        elif message["role"] == "user":
            result.append({**message, "content": paragraphs(*waiting, message["content"])})
            waiting = []
        else:
            result.append(message)
    return [*result, {"role": "user", "content": paragraphs(*waiting)}] if waiting else result


def with_one_call_per_turn(messages: list[Message]) -> list[Message]:
    """Parallel calls become a series, in which each is followed by its result."""
    result: list[Message] = []
    rest = list(messages)
    while rest:
        message = rest.pop(0)
        if len(calls := message.get("tool_calls", ())) < 2:
            result.append(message)
            continue
        answers = []
        while rest and rest[0]["role"] == "tool":
            answers.append(rest.pop(0))
        for call in calls:
            result.append({**message, "tool_calls": [call]})
            message = {"role": "assistant", "content": ""}
            if answer := next((a for a in answers if a["tool_call_id"] == call["id"]), None):
                answers.remove(answer)
                result.append(answer)
        result += answers
    return result


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _as_dict(item: Any) -> Any:
    is_pydantic = hasattr(item, "model_dump") and not isinstance(item, type)
    return item.model_dump(exclude_none=True) if is_pydantic else item


def _checked(message: object) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InvalidArgumentError(f"Each message must be a dict with a 'role', not {message!r}")
    role, content = message["role"], message.get("content")
    if content is None and role in ("user", "system", "developer"):
        raise InvalidArgumentError(f"A {role} message needs 'content': {message!r}")
    if role in ("tool", "function") and _is_data(content):
        content = json.dumps(content, ensure_ascii=False, default=str)
    if isinstance(content, list | tuple):
        content = "".join(map(_part_text, content))
    if not isinstance(content, str | None):
        raise InvalidArgumentError(f"A message's content must be text, not {content!r}")
    if not isinstance(reasoning := message.get("reasoning_content"), str | None):
        raise InvalidArgumentError(f"reasoning_content must be text, not {reasoning!r}")
    # Templates ask whether a key is there, not whether it is None.
    present = {key: value for key, value in message.items() if value is not None}
    return present | {"content": content or ""}


def _is_data(content: object) -> bool:
    """Whether a tool's result is given as it was returned, and not as text or parts."""
    if isinstance(content, list | tuple):
        kinds = ("text", "image_url", "input_audio", "file")
        is_parts = all(isinstance(part, Mapping) and part.get("type") in kinds for part in content)
        return not (content and is_parts)
    return isinstance(content, Mapping | int | float)


def _part_text(part: object) -> str:
    if not isinstance(part, Mapping):
        raise InvalidArgumentError(f"Each part of a message must be a dict, not {part!r}")
    if (kind := part.get("type")) not in ("text", "refusal"):
        raise UnsupportedFeatureError(f"Message parts of type {kind!r} are not supported")
    if not isinstance(text := part.get(kind), str):
        raise InvalidArgumentError(f"A {kind} part needs {kind!r}: {part!r}")
    return text


def _checked_call(call: Any, default_id: str) -> Message:
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(name := function.get("name"), str):
        raise InvalidArgumentError(f"A tool call needs a 'function' with a 'name': {call!r}")
    arguments = given = function.get("arguments") or {}
    if isinstance(given, str):
        try:
            arguments = json.loads(given)
        except (ValueError, RecursionError):
            arguments = None
    if not isinstance(arguments, Mapping):
        raise InvalidArgumentError(
            f"The arguments of the call to {name!r} must be a JSON object, not {given!r}"
        )
    return {
        "id": str(call.get("id") or default_id),
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


def _answered_call(result: Message, calls: list[Message]) -> Message | None:
    if call_id := result.get("tool_call_id"):
        return next((call for call in calls if call["id"] == call_id), None)
    name = result.get("name") or result.get("tool_name")
    return next((call for call in calls if name in (None, call["function"]["name"])), None)
