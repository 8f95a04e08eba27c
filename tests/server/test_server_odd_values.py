"""No value of any field is a fault of the server's."""

import json

import pytest
from server_process import HI

from surefoot.server.protocols.anthropic.bodies import MessagesBody
from surefoot.server.protocols.ollama import bodies as ollama
from surefoot.server.protocols.openai import bodies as openai

VALUES = [None, True, -1, 0, 10**30, 1e300, float("nan"), "", "\ud800", "a" * 300, [], [[]], [-1]]
VALUES += [
    [10**30],
    ["\ud800"],
    [{}],
    [{"role": []}],
    [{"function": 1}],
    {},
    {"a": []},
    {"type": []},
]
SHORT = {"max_tokens": 1, "options": {"num_predict": 1}}


@pytest.mark.parametrize(
    ("path", "kind", "usual"),
    [
        ("/v1/chat/completions", openai.ChatBody, {"messages": HI}),
        ("/v1/completions", openai.CompletionBody, {"prompt": "a"}),
        ("/v1/embeddings", openai.EmbeddingBody, {"input": "a"}),
        ("/v1/rerank", openai.RerankBody, {"model": "bert", "query": "a", "documents": ["b"]}),
        ("/extras/tokenize", openai.TokenizeBody, {}),
        ("/extras/detokenize", openai.DetokenizeBody, {}),
        pytest.param("/v1/messages", MessagesBody, {"messages": HI}, marks=pytest.mark.full),
        ("/api/chat", ollama.ChatBody, {"messages": HI}),
        ("/api/chat", ollama.Message, {}),
        ("/api/generate", ollama.GenerateBody, {"prompt": "a"}),
        ("/api/generate", ollama.Options, {"prompt": "a"}),
        ("/api/embed", ollama.EmbedBody, {"input": "a"}),
        ("/api/show", ollama.NamingBody, {}),
    ],
)
def test_each_field(server, path, kind, usual):
    def body_with(change):
        if kind is ollama.Options:
            change = {"options": SHORT["options"] | change}
        elif kind is ollama.Message:
            change = {"messages": [HI[0] | change]}
        return json.dumps(SHORT | usual | change)

    faults = []
    for name in kind.model_fields:
        for value in VALUES:
            response = server.http.post(path, content=body_with({name: value}))
            is_cut_off = response.is_success and '"error":' in response.text
            if response.status_code not in (200, 400, 404) or is_cut_off:
                faults.append((name, value, response.status_code, response.text[-200:]))
    assert faults == []
    assert server.health()["failures"] == 0
