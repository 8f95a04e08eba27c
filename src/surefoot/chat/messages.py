"""Checks OpenAI-shaped messages, and puts them in the one shape that templates are written for."""

import itertools
import json
import reprlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from surefoot.chat.cut_json import arguments_in
from surefoot.chat.picture_tags import Gallery
from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError

Message = Mapping[str, Any]
_Tagger = Callable[[object], str]

CUSTOM_INPUT = "input"  # To a model, a custom tool is a function of this one string.

_STRAY_KEYS = ("image", "image_url")
_PICTURE_KEYS = {
    "image_url": ("image_url",),
    "input_image": ("image_url",),
    "image": ("image", "data", "source"),
}
_OTHER_THOUGHT_KEYS = ("reasoning", "thinking")  # As other servers name reasoning_content.


class StoredMessage(dict[str, Any]):
    """One that came with a model. Whoever wrote it may not name a path or a URL to be opened."""


def checked_messages(messages: object, gallery: Gallery) -> list[Message]:
    """Content is a string, calls have ids and objects for arguments, and results follow theirs.

    Pictures go to the `gallery`, and leave their tags in the content.
    """
    checked: list[Message] = []
    unanswered = _Unanswered([])
    for position, given in enumerate(as_list(messages, "messages", "at least one message")):
        add = gallery.add_inline if isinstance(given, StoredMessage) else gallery.add
        message = _checked(given, add)
        legacy_call = message.pop("function_call", None)
        calls = message.pop("tool_calls", None) or ([legacy_call] if legacy_call else [])
        if calls and message["role"] != "assistant":
            raise InvalidArgumentError(
                f"Only an assistant's message can call tools, not one with the role "
                f"{message['role']!r}"
            )
        if calls:
            message["tool_calls"] = [
                _checked_call(call, f"call_{position}_{index}")
                for index, call in enumerate(as_list(calls, "tool_calls"))
            ]
            unanswered = _Unanswered(message["tool_calls"])
        if message["role"] in ("tool", "function"):
            message["role"] = "tool"
            message["tool_call_id"] = unanswered.answer(message) or f"call_{position}"
        checked.append(message)
    if not checked:
        raise InvalidArgumentError("messages must be a list of at least one message")
    return _with_results_in_order(checked)


def as_list(value: object, name: str, items: str = "dicts") -> list[Any]:
    """The `openai` package's objects become the dicts that they stand for."""
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
        raise InvalidArgumentError(f"{name} must be a list of {items}, not {type(value).__name__}")
    return [_as_dict(item) for item in value]


def with_instructions(messages: list[Message], text: str) -> list[Message]:
    """Adds to the system message, which it makes if there is none."""
    first, *rest = messages
    if first["role"] not in ("system", "developer"):
        return [{"role": "system", "content": text}, *messages]
    return [{**first, "content": paragraphs(first["content"], text)}, *rest]


def with_one_call_per_turn(messages: list[Message]) -> list[Message]:
    """Parallel calls become a series, in which each is followed by its result."""
    result: list[Message] = []
    rest = deque(messages)
    while rest:
        message = rest.popleft()
        if len(calls := message.get("tool_calls", ())) < 2:
            result.append(message)
            continue
        answers: defaultdict[str, deque[Message]] = defaultdict(deque)
        while rest and rest[0]["role"] == "tool":
            answers[rest[0]["tool_call_id"]].append(rest[0])
            rest.popleft()
        for call in calls:
            result.append({**message, "tool_calls": [call]})
            message = {"role": "assistant", "content": ""}
            if own := answers[call["id"]]:
                result.append(own.popleft())
        result += itertools.chain(*answers.values())
    return result


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _with_results_in_order(messages: list[Message]) -> list[Message]:
    """That of their calls. Most templates show no ids, so a model can pair them only by place."""
    ordered: list[Message] = []
    for are_results, run in itertools.groupby(messages, lambda each: each["role"] == "tool"):
        calls = ordered[-1].get("tool_calls", ()) if are_results and ordered else ()
        places = {call["id"]: at for at, call in enumerate(calls)}
        ordered += sorted(run, key=lambda m: places.get(str(m.get("tool_call_id")), len(calls)))
    return ordered


def _as_dict(item: Any) -> Any:
    is_pydantic = hasattr(item, "model_dump") and not isinstance(item, type)
    return item.model_dump(exclude_none=True) if is_pydantic else item


def _checked(message: object, add_picture: _Tagger) -> dict[str, Any]:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InvalidArgumentError(
            f"Each message must be a dict with a 'role', not {_brief(message)}"
        )
    _refuse_stray_picture(message, "message")
    message = dict(message)
    role, content = message["role"], message.get("content")
    images = message.pop("images", None) or ()
    if not isinstance(images, list | tuple):
        raise InvalidArgumentError(
            f"A message's images must be a list, not {type(images).__name__}"
        )
    tags = "".join(map(add_picture, images))  # Before the text, as Ollama puts them.
    if content is None and not tags and role in ("user", "system", "developer"):
        raise InvalidArgumentError(f"A {role} message needs 'content': {message!r}")
    if _is_picture(content):
        content = [content]
    if role in ("tool", "function") and _is_data(content):
        content = json.dumps(content, ensure_ascii=False, default=str)
    if isinstance(content, list | tuple):
        content = _joined_parts(content, add_picture)
    if not isinstance(content, str | None):
        raise InvalidArgumentError(f"A message's content must be text, not {_brief(content)}")
    if not isinstance(reasoning := message.get("reasoning_content"), str | None):
        raise InvalidArgumentError(f"reasoning_content must be text, not {reasoning!r}")
    if message.get("audio"):
        raise UnsupportedFeatureError("A message's 'audio' is not supported, only text and images")
    # Templates ask whether a key is there, not whether it is None.
    present = {key: value for key, value in message.items() if value is not None}
    if thought := _first_text(message, "reasoning_content", *_OTHER_THOUGHT_KEYS):
        present["reasoning_content"] = thought
    return present | {"content": tags + (content or _first_text(message, "refusal"))}


def _refuse_stray_picture(holder: Mapping[str, Any], noun: str) -> None:
    """The model would answer without it."""
    if key := next((key for key in _STRAY_KEYS if holder.get(key) is not None), None):
        raise InvalidArgumentError(
            f"A {noun} cannot hold a picture in {key!r}: give it a part of its own in the content, "
            "as in {'type': 'image_url', 'image_url': {'url': ...}}"
        )


def _first_text(message: Message, *keys: str) -> str:
    return next((text for key in keys if isinstance(text := message.get(key), str) and text), "")


def _is_data(content: object) -> bool:
    """Whether a tool's result is given as it was returned, and not as text or parts."""
    if isinstance(content, list | tuple):
        kinds = ("text", "image_url", "input_audio", "file")
        is_parts = all(isinstance(part, Mapping) and part.get("type") in kinds for part in content)
        return not (content and is_parts) and not any(map(_is_picture, content))
    return isinstance(content, Mapping | int | float)


def _is_picture(part: object) -> bool:
    """In any protocol's shape. As a tool's data, it would reach the model as so much text."""
    kind = part.get("type") if isinstance(part, Mapping) else None
    keys = _PICTURE_KEYS.get(kind, ()) if isinstance(kind, str) else ()
    return isinstance(part, Mapping) and any(key in part for key in keys)


def _joined_parts(parts: Iterable[object], add_picture: _Tagger) -> str:
    """A line break goes between two texts, and nothing beside a picture."""
    joined: list[str] = []
    follows_text = False
    for part in parts:
        if isinstance(part, Mapping) and part.get("type") == "image_url":
            source = part.get("image_url")
            joined.append(add_picture(source.get("url") if isinstance(source, Mapping) else source))
            follows_text = False
        elif text := _part_text(part):
            joined += "\n" * follows_text, text
            follows_text = True
    return "".join(joined)


def _brief(value: object) -> str:
    """It may hold a picture."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    return shortener.repr(value)


def _part_text(part: object) -> str:
    if not isinstance(part, Mapping):
        raise InvalidArgumentError(f"Each part of a message must be a dict, not {_brief(part)}")
    if (kind := part.get("type")) not in ("text", "refusal"):
        raise UnsupportedFeatureError(
            f"Message parts of type {kind!r} are not supported, only 'text' and 'image_url'"
        )
    _refuse_stray_picture(part, "text part")
    if not isinstance(text := part.get(kind), str):
        raise InvalidArgumentError(f"A {kind} part needs {kind!r}: {_brief(part)}")
    return text


def _checked_call(call: Any, default_id: str) -> Message:
    is_dict = isinstance(call, Mapping)
    function = (call.get("function") or call.get("custom") or call) if is_dict else None
    if not isinstance(function, Mapping) or not isinstance(name := function.get("name"), str):
        raise InvalidArgumentError(f"A tool call needs a 'function' with a 'name': {call!r}")
    arguments = function.get("arguments") or {}
    if call.get("type") == "custom":
        arguments = {CUSTOM_INPUT: function.get("input") or ""}
    if isinstance(arguments, str):
        arguments = arguments_in(arguments)
    if not isinstance(arguments, Mapping):
        raise InvalidArgumentError(
            f"The arguments of the call to {name!r} must be a JSON object, not {arguments!r}"
        )
    return {
        "id": str(call.get("id") or default_id),
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }


class _Unanswered:
    """The calls of one message. A result without an id answers the first that it could."""

    def __init__(self, calls: list[Message]) -> None:
        self._answered: set[str] = set()
        self._ids: defaultdict[str | None, deque[str]] = defaultdict(deque)
        for call in calls:
            self._ids[None].append(call["id"])
            self._ids[call["function"]["name"]].append(call["id"])

    def answer(self, result: Message) -> str:
        """Gives the id of its call, if there is one."""
        name = result.get("name") or result.get("tool_name")
        call_id = str(result.get("tool_call_id") or "")
        waiting = self._ids[name and str(name)]
        while waiting and not call_id:
            call_id = "" if (first := waiting.popleft()) in self._answered else first
        self._answered.add(call_id)
        return call_id
