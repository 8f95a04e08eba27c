"""The body of `create_chat_completion`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from surefoot.chat.templates.formatters import ChatFormatter
from surefoot.errors import InvalidArgumentError
from surefoot.model import arguments
from surefoot.model.calls import Call, HandlerCall
from surefoot.shapes.chat import ChatResponder

if TYPE_CHECKING:
    from surefoot.llama import Llama

# Called with `llama` and the keywords of `create_chat_completion`, whose result it gives.
ChatHandler = Callable[..., Any]

_USUAL_IN_CHAT = {"temperature": 0.2}

# By `chat_format`. They come before the built-in formats.
registered_handlers: dict[str, ChatHandler] = {}


@dataclass(frozen=True)
class FormatterHandler:
    """Chats just as the model does on its own, but with the formatter's prompts."""

    formatter: ChatFormatter

    def __call__(self, *, llama: "Llama", **keywords: Any) -> Any:
        """Keywords that `create_chat_completion` does not have go to the formatter."""
        from surefoot.llama import Llama

        options = arguments.bound(Llama.create_chat_completion, messages=None)
        options |= {name: keywords.pop(name) for name in options.keys() & keywords.keys()}
        options["chat_template_kwargs"] = keywords | _template_kwargs(options)
        options = llama._defaults.filled(options, _USUAL_IN_CHAT)
        return _prepare_reply(llama, options, self.formatter).run()


def prepare(llm: "Llama", options: Mapping[str, Any]) -> Call:
    """`options` has every argument of `create_chat_completion`."""
    options = llm._defaults.filled(options, _USUAL_IN_CHAT)
    handler = llm.chat_handler
    if handler is None:
        handler = registered_handlers.get(llm.chat_format or "")
    if handler is None or isinstance(handler, FormatterHandler):
        return _prepare_reply(llm, options, handler.formatter if handler else None)
    if not callable(handler):
        raise InvalidArgumentError(f"chat_handler must be a function, not {handler!r}")
    given = dict(options)
    # Handlers written for llama-cpp-python do not know these.
    if not given["chat_template_kwargs"]:
        del given["chat_template_kwargs"]
    if given["parallel_tool_calls"] is not False:
        del given["parallel_tool_calls"]
    return HandlerCall(functools.partial(handler, llama=llm, **given))


def prompt_length(llm: "Llama", messages: Sequence[Mapping[str, Any]]) -> int:
    """In tokens, for a conversation without tools."""
    return len(llm._model.prompter.plan(messages, chat_format=llm.chat_format).prompt)


def _prepare_reply(
    llm: "Llama", options: Mapping[str, Any], formatter: ChatFormatter | None
) -> Call:
    llm._runner.require_generation()  # Before the template, which an encoder lacks.
    plan = llm._model.prompter.plan(
        options["messages"],
        chat_format=llm.chat_format,
        formatter=formatter,
        context_length=llm.n_ctx(),
        tools=options["tools"],
        tool_choice=options["tool_choice"],
        functions=options["functions"],
        function_call=options["function_call"],
        parallel_tool_calls=options["parallel_tool_calls"] is not False,
        response_format=options["response_format"],
        grammar=arguments.grammar_of(options["grammar"]),
        template_kwargs={**llm.chat_template_kwargs, **_template_kwargs(options)},
    )
    request = llm._request(
        plan.prompt,
        {**options, "grammar": plan.grammar, "stopping_criteria": plan.stopping_criteria},
    )
    request.stop = () if plan.is_structured else request.stop + plan.stop
    request.end_tokens, request.shown_tokens = plan.end_tokens, plan.shown_tokens
    if options["logprobs"]:
        request.top_logprobs = arguments.whole_number(
            "top_logprobs", options["top_logprobs"] or 0, 0
        )

    job = llm._reply_job(request)
    model = options["model"] or llm.model_path
    responder = ChatResponder(job, model, llm._model.tokenizer, plan.parser)
    return llm._call(job, responder, stream=bool(options["stream"]))


def _template_kwargs(options: Mapping[str, Any]) -> dict[str, Any]:
    return arguments.keywords("chat_template_kwargs", options["chat_template_kwargs"])
