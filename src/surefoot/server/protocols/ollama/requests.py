"""From Ollama's chat and generate requests to a task."""

from dataclasses import replace

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.server.catalog.entry import Entry
from surefoot.server.catalog.ollama_prompts import is_plain
from surefoot.server.protocols.bodies import Json, thinking_variables, with_system
from surefoot.server.protocols.ollama.bodies import ChatBody, GenerateBody, GenerationBody, Message
from surefoot.server.protocols.sampling import sampled_task
from surefoot.server.tasks import Generate

_USUAL = {"temperature": 0.8, "top_p": 0.9, "min_p": 0.0}  # Ollama's.


def task_of(entry: Entry, body: ChatBody | GenerateBody) -> Generate:
    task = replace(sampled_task(entry, body.options, _USUAL), is_gathered=not body.stream)
    options = task.options | {
        "stream": True,
        "response_format": body.format and {"type": "json_object", "schema": body.format},
    }
    if options.get("max_tokens", 0) <= 0:
        # The cache grows as it is needed, so num_ctx has no memory to save, and bounds the reply.
        options["max_tokens"] = body.options.num_ctx or entry.modelfile.parameters.get("num_ctx")
    if isinstance(body, ChatBody):
        options |= _chat_options(entry, body, body.messages) | {"tools": body.tools or None}
        return replace(task, options=options, drops_old_turns=bool(body.truncate))

    _refuse_images(body.images)
    if reason := _why_raw(entry, body):
        _refuse_what_needs_a_template(body, reason)
        top_count = body.top_logprobs if body.logprobs else None
        options |= {"prompt": body.prompt, "suffix": body.suffix or None, "logprobs": top_count}
    else:
        options |= _chat_options(entry, body, [Message(role="user", content=body.prompt)])
    return replace(task, options=options, earlier_tokens=tuple(body.context))


def _why_raw(entry: Entry, body: GenerateBody) -> str:
    """Empty if the prompt goes through the model's chat format."""
    if not is_plain(body.template):
        raise UnsupportedFeatureError(
            "template is not supported: leave it out for the model's own, or fill it in and send "
            "the result with raw"
        )
    for name in ("raw", "suffix", "template"):
        if getattr(body, name):
            return f"the request has {name}"
    return "the model has no chat template" if entry.is_base() else ""


def _refuse_what_needs_a_template(body: GenerateBody, reason: str) -> None:
    for name in ("system", "think"):
        if getattr(body, name):
            raise InvalidArgumentError(
                f"{name} cannot take effect, since {reason}, and so the prompt is read as it is: "
                "leave it out, or write it into the prompt"
            )


def _chat_options(entry: Entry, body: GenerationBody, messages: list[Message]) -> Json:
    conversation = with_system(body.system, list(map(_library_message, messages)))
    return {
        "messages": entry.conversation(conversation),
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
