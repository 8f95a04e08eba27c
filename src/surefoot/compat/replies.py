"""Completions and chats as llama-cpp-python gives them, with its chat handlers."""

import functools
import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.chat.templates.formatters import ChatFormatter
from surefoot.compat import requests
from surefoot.compat.facade import Facade
from surefoot.compat.keywords import ChatKeywords
from surefoot.compat.requests import Keywords
from surefoot.errors import InvalidArgumentError
from surefoot.model.calls import ReplyCall
from surefoot.shapes.choices import Json
from surefoot.shapes.responses import Responder
from surefoot.util import checks

# Called with `llama` and the keywords of `create_chat_completion`, whose result it gives.
ChatHandler = Callable[..., Any]

# By `chat_format`. They come before the built-in formats.
registered_handlers: dict[str, ChatHandler] = {}

_CHAT_KEYWORDS = {"messages", "stream", *ChatKeywords.__annotations__}


@dataclass(frozen=True)
class Reply:
    """One that is checked and ready. Calling it gives a response, or an iterator of chunks."""

    call: ReplyCall
    responder: Responder

    def __call__(self) -> Json | Iterator[Json]:
        if self.call.stream:
            return self.call.drain(self.responder.chunks)
        return self.responder.whole(self.call.run())


@dataclass(frozen=True)
class FormatterHandler:
    """Chats just as the model does on its own, but with the formatter's prompts."""

    formatter: ChatFormatter

    def __call__(self, *, llama: Facade, **keywords: Any) -> Any:
        """Keywords that `create_chat_completion` does not have go to the formatter."""
        given = {name: keywords.pop(name) for name in _CHAT_KEYWORDS & keywords.keys()}
        keywords |= checks.keywords("chat_template_kwargs", given.get("chat_template_kwargs"))
        return _chat(llama, given | {"chat_template_kwargs": keywords}, self.formatter)()


def completion(llm: Facade, given: Keywords) -> Reply:
    """`given` has every argument of `create_completion`."""
    call = llm.core_model.reply(
        requests.completion_request(llm.core_model, given), llm.call_settings()
    )
    return Reply(call, Responder(given["model"] or llm.model_path, is_chat=False))


def chat(llm: Facade, given: Keywords) -> Reply | Callable[[], Any]:
    """A user's own handler calls the model as it sees fit."""
    handler = handler_of(llm)
    if handler is None or isinstance(handler, FormatterHandler):
        return _chat(llm, given, handler.formatter if handler else None)
    if not callable(handler):
        raise InvalidArgumentError(f"chat_handler must be a function, not {handler!r}")
    keywords = requests.with_defaults(llm.core_model, given, requests.USUAL_IN_CHAT)
    # Handlers written for llama-cpp-python do not know these.
    if not keywords["chat_template_kwargs"]:
        del keywords["chat_template_kwargs"]
    if keywords["parallel_tool_calls"] is not False:
        del keywords["parallel_tool_calls"]
    return functools.partial(handler, llama=llm, **keywords)


def handler_of(llm: Facade) -> ChatHandler | None:
    if llm.chat_handler is None:
        return registered_handlers.get(llm.chat_format or "")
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


def _chat(llm: Facade, given: Keywords, formatter: ChatFormatter | None) -> Reply:
    settings = llm.call_settings()
    settings.formatter = formatter
    call = llm.core_model.reply(requests.chat_request(llm.core_model, given), settings)
    return Reply(call, Responder(given.get("model") or llm.model_path, is_chat=True))
