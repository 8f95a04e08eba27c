"""From Ollama's chat and generate requests to a task."""

import re
from dataclasses import replace

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.model.requests import PICTURE_MARK, ChatRequest, CompletionRequest
from surefoot.server.catalog.entry import Entry
from surefoot.server.pictures import picture_part
from surefoot.server.protocols.bodies import Json, as_parts, with_system
from surefoot.server.protocols.ollama.bodies import ChatBody, GenerateBody, GenerationBody, Message
from surefoot.server.protocols.sampling import reply_options
from surefoot.server.tasks import Generate
from surefoot.store.catalog.ollama_prompts import is_plain

_USUAL = {"top_p": 0.9, "min_p": 0.0}  # Where Ollama's differ from ours.
_PICTURE_PLACE = re.compile(r"\[img(?:-(\d{1,3}))?\]")


def task_of(entry: Entry, body: ChatBody | GenerateBody) -> Generate:
    options = reply_options(entry, body.options)
    if (options.max_tokens or 0) <= 0:
        # The cache grows as it is needed, so num_ctx has no memory to save, and bounds the reply.
        limit = body.options.num_ctx or entry.modelfile.parameters.get("num_ctx")
        options = replace(options, max_tokens=limit)
    shared: Json = {
        "options": options,
        "fallbacks": _USUAL,
        "stream": body.stream,
        "response_format": body.format and {"type": "json_object", "schema": body.format},
        "top_logprobs": body.top_logprobs if body.logprobs else None,
        "logprobs_share": 1,
    }
    if isinstance(body, ChatBody):
        shared |= {"tools": body.tools or None, "truncate": bool(body.truncate)}
        shared["continues"] = body.continues(body.messages[-1].role.lower())
        shared["overflow_advice"] = ". To drop old turns, send truncate: true, or serve --truncate"
        return _chat(entry, body, body.messages, shared)

    if min(body.context, default=0) < 0:
        raise InvalidArgumentError(
            "The context held a picture, which its tokens cannot carry: to ask again, leave "
            "context out and send the picture, or use /api/chat"
        )
    shared["earlier_tokens"] = body.context
    if reason := _why_raw(entry, body):
        _refuse_what_needs_a_template(body, reason)
        parts = _with_pictures(body.prompt, body.images)
        prompt = "".join(each if isinstance(each, str) else PICTURE_MARK for each in parts)
        pictures = [each["image_url"] for each in parts if not isinstance(each, str)]
        shared |= {"names_alternatives": True, "pictures": pictures}
        return CompletionRequest(prompt, body.suffix or None, **shared)
    message = Message(role="user", content=body.prompt, images=body.images)
    return _chat(entry, body, [message], shared)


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
    variables = body.template_variables()
    thinks = variables.pop("enable_thinking", False)
    for name, is_given in {"system": body.system, "think": thinks, **variables}.items():
        if is_given:
            raise InvalidArgumentError(
                f"{name} cannot take effect, since {reason}, and so the prompt is read as it is: "
                "leave it out, or write it into the prompt"
            )


def _chat(entry: Entry, body: GenerationBody, messages: list[Message], shared: Json) -> ChatRequest:
    conversation = with_system(body.system, list(map(_library_message, messages)))
    variables = body.template_variables()
    return ChatRequest(entry.conversation(conversation), template_kwargs=variables, **shared)


def _library_message(message: Message) -> Json:
    parts = _with_pictures(message.content, message.images)
    return {
        "role": message.role.lower(),
        "content": as_parts(parts) if message.images else message.content,
        "reasoning_content": message.thinking or None,
        "tool_calls": message.tool_calls,
        "tool_call_id": message.tool_call_id or None,
        "name": message.tool_name or None,
    }


def _with_pictures(text: str, images: list[str]) -> list[str | Json]:
    """`[img-N]` is that picture's place, and `[img]` the next one's. Those without go first."""
    unplaced = dict(enumerate(map(picture_part, images)))
    parts: list[str | Json] = []
    end = 0
    for place in _PICTURE_PLACE.finditer(text) if images else ():
        index = int(place[1]) if place[1] else next(iter(unplaced), -1)
        if index in unplaced:
            parts += text[end : place.start()], unplaced.pop(index)
            end = place.end()
    return list(filter(None, [*unplaced.values(), *parts, text[end:]]))
