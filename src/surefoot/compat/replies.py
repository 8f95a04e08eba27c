"""Completions and chats as llama-cpp-python gives them, with its chat handlers."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

from surefoot.chat.templates.formatters import ChatFormatter
from surefoot.compat import requests
from surefoot.compat.facade import Facade
from surefoot.compat.keywords import ChatKeywords
from surefoot.compat.python_objects import as_plain_data, check_parsable
from surefoot.compat.requests import Keywords
from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.model.calls import ReplyCall
from surefoot.model.events import Event
from surefoot.model.model import Model
from surefoot.model.requests import CallSettings, ChatRequest
from surefoot.shapes.choices import Json
from surefoot.shapes.responses import Responder
from surefoot.util import checks

# Called with `llama` and the keywords of `create_chat_completion`, whose result it gives.
ChatHandler = Callable[..., Any]

# By `chat_format`. They come before the built-in formats.
registered_handlers: dict[str, ChatHandler] = {}

_CHAT_KEYWORDS = {"messages", "stream", *ChatKeywords.__annotations__}


def _unchanged(result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Reply:
    """One that is checked and ready. Calling it gives a response, or an iterator of chunks."""

    call: ReplyCall
    responder: Responder
    finish: Callable[[Json], Any] = _unchanged  # The response, or each chunk, passes through it.

    def __call__(self) -> Any:
        return self.call.drain(self.chunks) if self.call.stream else self.whole(self.call.run())

    def whole(self, events: list[Event]) -> Any:
        return self.finish(self.responder.whole(events))

    def chunks(self, events: list[Event]) -> Iterator[Json]:
        return map(self.finish, self.responder.chunks(events))


class BuiltInHandler(ABC):
    """Chats just as the model does on its own, but with other settings."""

    @abstractmethod
    def apply_to(self, model: Model, settings: CallSettings, request: ChatRequest) -> None: ...

    def __call__(self, *, llama: Facade, **keywords: Any) -> Any:
        """Keywords that `create_chat_completion` does not have go to the formatter."""
        given = {name: keywords.pop(name) for name in _CHAT_KEYWORDS & keywords.keys()}
        keywords |= checks.keywords("chat_template_kwargs", given.get("chat_template_kwargs"))
        given, finish = _plain(given | {"chat_template_kwargs": keywords}, parses=False)
        return _by_model(llama, given, self, finish)()


@dataclass(frozen=True)
class FormatterHandler(BuiltInHandler):
    formatter: ChatFormatter | None
    chat_format: str | None = None  # In place of a formatter: one of the model's own.

    def apply_to(self, model: Model, settings: CallSettings, request: ChatRequest) -> None:
        settings.formatter = self.formatter
        settings.chat_format = self.chat_format or settings.chat_format


def is_built_in(handler: ChatHandler) -> TypeGuard[BuiltInHandler]:
    """A subclass that has its own `__call__` must be called."""
    return type(handler).__call__ is BuiltInHandler.__call__


def completion(llm: Facade, given: Keywords) -> Reply:
    """`given` has every argument of `create_completion`."""
    call = llm.core_model.reply(
        requests.completion_request(llm.core_model, given), llm.call_settings()
    )
    return Reply(call, Responder(given["model"] or llm.model_path, is_chat=False))


def chat(llm: Facade, given: Keywords) -> Reply | Callable[[], Any]:
    return _by_handler(llm, given, handler_of(llm), parses=False)


def parsed_chat(llm: Facade, given: Keywords) -> Reply | Callable[[], Any]:
    """Its result is the value of the `response_format`."""
    check_parsable(given)
    return _by_handler(llm, given, handler_of(llm), parses=True)


def handler_of(llm: Facade) -> ChatHandler | None:
    if llm.chat_handler is None:
        name = llm.chat_format or ""
        own: ChatHandler | None = vars(llm).get("_chat_handlers", {}).get(name)
        is_added = own is not None and own != FormatterHandler(None, name)
        return own if is_added else registered_handlers.get(name)
    return llm.chat_handler


def as_openai_objects() -> Callable[[Any], Any]:
    """A converter for a reply or a stream. A missing package is found before any work is done."""
    try:
        chat = importlib.import_module("openai.types.chat")
    except ImportError as error:
        raise ImportError("create_chat_completion_openai_v1 needs `pip install openai`") from error

    def convert(reply: Any) -> Any:
        if isinstance(reply, Mapping):
            return chat.ChatCompletion(**reply)
        return (chat.ChatCompletionChunk(**chunk) for chunk in reply)

    return convert


def _by_handler(
    llm: Facade, given: Keywords, handler: ChatHandler | None, *, parses: bool
) -> Reply | Callable[[], Any]:
    given, finish = _plain(given, parses=parses)
    if handler is None or is_built_in(handler):
        return _by_model(llm, given, handler, finish)
    return _by_own_handler(llm, given, handler, finish)


def _plain(given: Keywords, *, parses: bool) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    """And what the response, or each chunk, is to pass through."""
    plain, validator = as_plain_data(given)
    return plain, (validator.value if parses else validator.checked) if validator else _unchanged


def _by_model(
    llm: Facade, given: Keywords, handler: BuiltInHandler | None, finish: Callable[[Any], Any]
) -> Reply:
    settings, request = llm.call_settings(), requests.chat_request(llm.core_model, given)
    if handler:
        handler.apply_to(llm.core_model, settings, request)
    call = llm.core_model.reply(request, settings)
    return Reply(call, Responder(given.get("model") or llm.model_path, is_chat=True), finish)


def _by_own_handler(
    llm: Facade, given: Keywords, handler: ChatHandler, finish: Callable[[Any], Any]
) -> Callable[[], Any]:
    """A user's own calls the model as it sees fit."""
    if not callable(handler):
        raise InvalidArgumentError(f"chat_handler must be a function, not {handler!r}")
    keywords = requests.with_defaults(llm.core_model, given, requests.USUAL_IN_CHAT)
    modelfile = replace(llm.core_model.modelfile, cannot_chat="")
    if modelfile.system or modelfile.messages:
        keywords["messages"] = modelfile.conversation(keywords["messages"])
    # Handlers written for llama-cpp-python do not know these.
    if keywords.pop("lora", None) is not None:
        raise UnsupportedFeatureError(
            "This model's chat handler makes its own calls, so a chat cannot choose their "
            "adapters: call set_lora() first"
        )
    if not keywords["chat_template_kwargs"]:
        del keywords["chat_template_kwargs"]
    if keywords["parallel_tool_calls"] is not False:
        del keywords["parallel_tool_calls"]

    def run() -> Any:
        result = handler(llama=llm, **keywords)
        if finish is not _unchanged and isinstance(result, Iterator):
            return (finish(chunk) for chunk in result)
        return finish(result)

    return run
