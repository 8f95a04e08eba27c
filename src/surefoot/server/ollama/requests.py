"""From Ollama's chat and generate requests to a task."""

from surefoot.chat.formats import chat_templates
from surefoot.errors import UnsupportedFeatureError
from surefoot.server.bodies import Json, thinking_variables
from surefoot.server.models.details import read_details
from surefoot.server.models.entry import Entry
from surefoot.server.models.ollama_store import is_plain
from surefoot.server.ollama.bodies import (
    ChatBody,
    GenerateBody,
    GenerationBody,
    Message,
    Options,
    Sampled,
)
from surefoot.server.tasks import Generate


def task_of(entry: Entry, body: ChatBody | GenerateBody) -> Generate:
    given = body.options.model_dump(exclude_unset=True)
    chosen = Options.model_validate({**entry.modelfile.parameters, **given})
    options = {name: getattr(chosen, name) for name in Sampled.model_fields} | {
        "stream": True,
        "mirostat_mode": chosen.mirostat,
        # The cache grows as it is needed, so num_ctx has no memory to save, and bounds the reply.
        "max_tokens": chosen.num_predict if chosen.num_predict > 0 else chosen.num_ctx,
    }
    if isinstance(body, ChatBody):
        options |= _chat_options(entry, body, body.messages) | {"tools": body.tools or None}
        return Generate(options, penalty_window=chosen.repeat_last_n, drops_old_turns=body.truncate)

    _refuse_images(body.images)
    if is_raw := _is_raw(entry, body):
        top_count = body.top_logprobs if body.logprobs else None
        options |= {"prompt": body.prompt, "suffix": body.suffix or None, "logprobs": top_count}
    else:
        system = [Message(role="system", content=body.system)] if body.system else []
        messages = [*system, Message(role="user", content=body.prompt)]
        options |= _chat_options(entry, body, messages)
    return Generate(
        options,
        schema=body.format if is_raw else None,
        penalty_window=chosen.repeat_last_n,
        earlier_tokens=tuple(body.context),
    )


def _is_raw(entry: Entry, body: GenerateBody) -> bool:
    """A model with no template is taken for a base model."""
    if not is_plain(body.template):
        raise UnsupportedFeatureError(
            "template is not supported: leave it out for the model's own, or fill it in and send "
            "the result with raw"
        )
    can_chat = entry.settings.chat_format or chat_templates(read_details(entry.path).strings)
    is_base = not can_chat and not entry.modelfile.cannot_chat
    return bool(body.raw or body.suffix or body.template or is_base)


def _chat_options(entry: Entry, body: GenerationBody, messages: list[Message]) -> Json:
    return {
        "messages": entry.conversation(list(map(_library_message, messages))),
        "response_format": body.format and {"type": "json_object", "schema": body.format},
        "chat_template_kwargs": thinking_variables(body.think),
        "logprobs": body.logprobs,
        "top_logprobs": body.top_logprobs,
    }


def _library_message(message: Message) -> Json:
    _refuse_images(message.images)
    return {
        "role": message.role.lower(),
        "content": message.content,
        "reasoning_content": message.thinking or None,
        "tool_calls": message.tool_calls,
        "tool_call_id": message.tool_call_id or None,
        "name": message.tool_name or None,
    }


def _refuse_images(images: list[object]) -> None:
    if images:
        raise UnsupportedFeatureError("images are not supported: the server runs only text")
