"""One prompt and reply have the same logprobs on every route, streamed or whole."""

import json

import pytest
from server_process import HI, events, serving

PROMPT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
TOP = {"logprobs": True, "top_logprobs": 100}
ROUTES = [
    ("/v1/chat/completions", {"messages": HI, **TOP}),
    ("/v1/completions", {"prompt": PROMPT, "logprobs": 100}),
    ("/api/chat", {"messages": HI, **TOP}),
    ("/api/generate", {"prompt": "Hi", **TOP}),
    ("/api/generate", {"prompt": PROMPT, "raw": True, **TOP}),
]


@pytest.fixture(scope="module")
def server(own_surroundings, chat_path):
    with serving(chat_path) as running:
        yield running


def entries(server, path, body):
    response = server.post(path, **body).raise_for_status()
    if path.startswith("/api/"):
        lines = map(json.loads, response.text.splitlines())
        return [each for line in lines for each in line.get("logprobs", ())]
    replies = events(response) if body["stream"] else [response.json()]
    scored = filter(None, (reply["choices"][0]["logprobs"] for reply in replies))
    return [each for logprobs in scored for each in logprobs["content"]]


def unnamed(found):
    """A control token has its name in a chat, and no text in a completion."""

    def plain(other):
        return other | {"token": "", "bytes": []} if other["token"].startswith("<|") else other

    return [each | {"top_logprobs": list(map(plain, each["top_logprobs"]))} for each in found]


@pytest.mark.parametrize(
    ("script", "ending", "kept"),
    [
        ("aé€😀b", {}, "aé€😀b".encode()),
        ("a😀", {"max_tokens": 3}, "a😀".encode()[:3]),
        ("é. b", {"stop": ["."]}, "é".encode()),
    ],
)
def test_each_route(server, script, ending, kept):
    with server.hooks.set("script", script):
        first, *others = (
            entries(server, path, body | ending | {"stream": stream})
            for path, body in ROUTES
            for stream in (False, True)
        )
    assert bytes(byte for each in first for byte in each["bytes"]) == kept
    assert list(map(unnamed, others)) == [unnamed(first)] * len(others)
