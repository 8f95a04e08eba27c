"""One conversation with pictures, as each official client sends it."""

import json
from contextlib import contextmanager

from server_process import serving

from support.pictures import asking, base64_of, data_url, encoded

CALL_ID, TOOL = "call_1", "screenshot"
# A turn is a role, and then its pictures and texts. This one calls the tool.
CALLING = ("assistant",)


@contextmanager
def serving_models(folder, models, *words, **options):
    """`models` has each one's settings, by its name."""
    listed = [{"model_alias": name, **settings} for name, settings in models.items()]
    (config := folder / "config.json").write_text(json.dumps({"models": listed}, default=str))
    with serving("--config_file", config, *words, **options) as server:
        yield server


def chat_messages(turns):
    messages = []
    for role, *parts in turns:
        if (role, *parts) == CALLING:
            call = {
                "id": CALL_ID,
                "type": "function",
                "function": {"name": TOOL, "arguments": "{}"},
            }
            messages.append({"role": role, "content": "", "tool_calls": [call]})
        else:
            answered = {"tool_call_id": CALL_ID} if role == "tool" else {}
            messages.append(asking(*parts, role=role) | answered)
    return messages


def response_items(turns):
    items = []
    for role, *parts in turns:
        content = [
            {"type": "input_text", "text": part}
            if isinstance(part, str)
            else {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
            for part in parts
        ]
        if (role, *parts) == CALLING:
            items.append({"type": "function_call", "call_id": CALL_ID, "name": TOOL})
        elif role == "tool":
            items.append({"type": "function_call_output", "call_id": CALL_ID, "output": content})
        else:
            items.append({"role": role, "content": content})
    return items


def image_block(picture):
    source = {"type": "base64", "media_type": "image/png", "data": base64_of(picture)}
    return {"type": "image", "source": source}


def anthropic_messages(turns):
    messages = []
    for role, *parts in turns:
        blocks = [
            {"type": "text", "text": p} if isinstance(p, str) else image_block(p) for p in parts
        ]
        if (role, *parts) == CALLING:
            blocks = [{"type": "tool_use", "id": CALL_ID, "name": TOOL, "input": {}}]
        elif role == "tool":
            role = "user"
            blocks = [{"type": "tool_result", "tool_use_id": CALL_ID, "content": blocks}]
        messages.append({"role": role, "content": blocks})
    return messages


def ollama_messages(turns):
    messages = []
    for role, *parts in turns:
        text = "".join(part if isinstance(part, str) else "[img]" for part in parts)
        images = [encoded(part) for part in parts if not isinstance(part, str)]
        messages.append({"role": role, "content": text, "images": images})
        if (role, *parts) == CALLING:
            messages[-1]["tool_calls"] = [{"function": {"name": TOOL, "arguments": {}}}]
    return messages


# Each gives the greedy reply's text, and the length of its prompt.


def ask_chat(server, model, turns, limit=12):
    reply = server.openai.chat.completions.create(
        model=model, messages=chat_messages(turns), temperature=0, max_tokens=limit
    )
    return reply.choices[0].message.content, reply.usage.prompt_tokens


def ask_responses(server, model, turns, limit=12):
    reply = server.openai.responses.create(
        model=model, input=response_items(turns), temperature=0, max_output_tokens=limit
    )
    return reply.output_text, reply.usage.input_tokens


def ask_anthropic(server, model, turns, limit=12):
    options = {"model": model, "messages": anthropic_messages(turns), "max_tokens": limit}
    with server.anthropic.messages.stream(**options, extra_body={"temperature": 0}) as stream:
        reply = stream.get_final_message()
    text = "".join(block.text for block in reply.content)
    return text, reply.usage.input_tokens + reply.usage.cache_read_input_tokens


def ask_ollama(server, model, turns, limit=12):
    options = {"temperature": 0, "num_predict": limit}
    lines = list(server.ollama.chat(model, ollama_messages(turns), options=options, stream=True))
    return "".join(line.message.content for line in lines), lines[-1].prompt_eval_count


CLIENTS = [ask_chat, ask_responses, ask_anthropic, ask_ollama]


def bodies_with(source):
    """By path: a body whose one picture is this text."""
    block = {"type": "image", "source": {"type": "base64", "data": source}}
    chat = {"messages": [_user({"type": "image_url", "image_url": {"url": source}})]}
    items = {"input": [_user({"type": "input_image", "image_url": source})]}
    return {
        "/v1/chat/completions": chat,
        "/apply-template": chat,
        "/v1/responses": items,
        "/v1/responses/input_tokens": items,
        "/v1/messages": {"messages": [_user(block)]},
        "/v1/messages/count_tokens": {"messages": [_user(block)]},
        "/api/chat": {"messages": [{"role": "user", "images": [source]}]},
        "/api/generate": {"prompt": "Hi", "images": [source]},
        "/completion": {"prompt": {"prompt_string": "<__media__>", "multimodal_data": [source]}},
    }


def refusal_in(response, status=400):
    """Its message, once it is seen to have the shape of its route's protocol."""
    assert response.status_code == status, response.text
    path, body = response.request.url.path, response.json()
    if path.startswith("/api/"):
        assert isinstance(body["error"], str)
        return body["error"]
    if path.startswith("/v1/messages"):
        assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")
    elif path.startswith("/v1/"):
        assert body["error"].keys() == {"message", "type", "param", "code"}
    else:
        assert body["error"]["code"] == status
    return body["error"]["message"]


def _user(part):
    return {"role": "user", "content": [part]}
