"""From Anthropic's request to the core's."""

from dataclasses import replace

from surefoot.errors import InvalidArgumentError
from surefoot.model.requests import ChatRequest
from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.anthropic.bodies import MessagesBody
from surefoot.server.protocols.anthropic.conversation import conversation_of
from surefoot.server.protocols.anthropic.tools import tool_choice_of, tools_of
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.sampling import reply_options
from surefoot.server.refusals import RefusalError


def task_of(entry: Entry, body: MessagesBody) -> ChatRequest:
    if body.thread is not None:
        # On this code, the SDK's tool runner goes on without a thread.
        message = "The server holds no threads: leave thread out, and send the whole conversation"
        raise RefusalError(400, message, code="thread_unsupported_request")
    options = reply_options(entry, body)
    if body.max_tokens == 0:  # It only fills the cache, but the core's shortest reply is a token.
        options = replace(options, max_tokens=1)
    return ChatRequest(
        entry.conversation(conversation_of(body)),
        tools_of(body) or None,
        tool_choice_of(body),
        parallel_tool_calls=not body.tool_choice.disable_parallel_tool_use,
        template_kwargs=_variables(entry, body),
        continues=body.continues(body.messages[-1].role),
        options=options,
        response_format=_format(body.output_config.format or body.output_format),
        stream=body.stream,
    )


def _variables(entry: Entry, body: MessagesBody) -> Json:
    """Thinking is off unless it is asked for, since programs then read the first block as text."""
    variables = body.template_variables()
    usual = (entry.settings.chat_template_kwargs or {}).get("enable_thinking", False)
    if variables.setdefault("enable_thinking", usual) and body.output_config.effort:
        variables.setdefault("reasoning_effort", body.output_config.effort)
    return variables


def _format(given: Json | None) -> Json | None:
    if given is None:
        return None
    if given.get("type") != "json_schema" or not isinstance(given.get("schema"), dict):
        raise InvalidArgumentError('A format must be {"type": "json_schema", "schema": {...}}')
    return {"type": "json_schema", "json_schema": {"schema": given["schema"]}}
