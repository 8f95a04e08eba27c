"""Lets a chat take functions as tools, and a type as its `response_format`.

They become plain dicts before a handler or the core sees them. Only then is pydantic imported.
"""

import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeGuard

from surefoot.compat.requests import Keywords
from surefoot.errors import GrammarError, InvalidArgumentError


class ReplyValidator:
    """Holds one reply to a type, whose validators may ask more than its schema does."""

    def __init__(self, kind: object) -> None:
        from surefoot.chat.python_types import PythonType

        name = kind.__name__ if isinstance(kind, type) else kind
        self._type = PythonType(kind, f"response_format={name}")
        # Handlers written for llama-cpp-python know only this form.
        self.response_format = {"type": "json_object", "schema": self._type.schema}
        self._pieces: list[str] = []

    def checked(self, reply: Any) -> Any:
        """A response, or each chunk of a stream in turn. A handler may give anything else."""
        for choice in reply.get("choices", ())[:1] if isinstance(reply, Mapping) else ():
            message = choice.get("message") or choice.get("delta") or {}
            self._pieces.append(message.get("content") or "")
            if choice.get("finish_reason") == "stop" and not message.get("tool_calls"):
                self._type.parse("".join(self._pieces))
        return reply

    def value(self, response: Keywords) -> Any:
        choice = response["choices"][0]
        content = choice["message"].get("content") or ""
        if choice["finish_reason"] == "length":
            raise GrammarError(
                f"The reply was cut off before its value was whole, at {content[-80:]!r}: raise "
                "max_tokens or n_ctx, or bound the type's strings and lists"
            )
        return self._type.parse(content)


def check_parsable(given: Keywords) -> None:
    if not _is_type(kind := given["response_format"]):
        raise InvalidArgumentError(f"parse needs a type, such as a pydantic class, not {kind!r}")
    if other := next((key for key in ("stream", "tools", "functions") if given[key]), None):
        raise InvalidArgumentError(
            f"parse gives only a whole value, so it cannot take {other}: use create_chat_completion"
        )


def as_plain_data(given: Keywords) -> tuple[dict[str, Any], ReplyValidator | None]:
    """Of a chat's keywords, any of which may be missing. What is wrong is left to the core."""
    plain, validator = dict(given), None
    for key, as_tool in (("tools", True), ("functions", False)):
        tools = given.get(key)
        if isinstance(tools, Iterable) and not isinstance(tools, str | bytes | Mapping):
            plain[key] = [_definition(tool, as_tool=as_tool) for tool in tools]
    for key, as_tool in (("tool_choice", True), ("function_call", False)):
        if _is_function(choice := given.get(key)):
            from surefoot.chat.tools.functions import name_of

            plain[key] = _wrapped({"name": name_of(choice)}, as_tool=as_tool)
    if _is_type(kind := given.get("response_format")):
        validator = ReplyValidator(kind)
        plain["response_format"] = validator.response_format
    return plain, validator


def _definition(tool: Any, *, as_tool: bool) -> Any:
    if not _is_function(tool):
        return tool
    from surefoot.chat.tools.functions import describe

    return _wrapped(describe(tool), as_tool=as_tool)


def _wrapped(function: Keywords, *, as_tool: bool) -> Keywords:
    return {"type": "function", "function": function} if as_tool else function


def _is_function(value: object) -> TypeGuard[Callable[..., Any]]:
    """Other packages' tools are pydantic objects, which the core reads as dicts."""
    is_data = isinstance(value, Mapping) or hasattr(type(value), "model_dump")
    return callable(value) and not is_data


def _is_type(value: object) -> bool:
    """A class, an annotation such as `list[int]`, an alias of one, or a `TypeAdapter`."""
    is_named = type(value).__name__ in ("TypeAdapter", "TypeAliasType")
    return is_named or isinstance(value, type) or typing.get_origin(value) is not None
