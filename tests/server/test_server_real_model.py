"""The official clients, and TaskWeaver's requests, on a real model."""

import json
import re
from typing import Literal

import numpy as np
import pydantic
import pytest
from server_process import serving

from support.shared_data import REPOSITORY

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


class Answer(pydantic.BaseModel):
    capital: Literal["Rome", "Paris", "Oslo"]


@pytest.fixture(scope="module")
def server(smollm_f16):
    with serving(smollm_f16, "--model_alias", "llama3:8b") as running:
        yield running


def test_the_openai_client(server):
    completions = server.openai.chat.completions
    options = {"model": "llama3:8b", "messages": QUESTION, "temperature": 0, "max_tokens": 20}
    text = completions.create(**options).choices[0].message.content
    assert "Paris" in text
    chunks = completions.create(**options, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    parsed = completions.parse(**options, response_format=Answer).choices[0].message.parsed
    assert parsed == Answer(capital="Paris")


def test_the_ollama_client(server):
    options = {"temperature": 0, "num_predict": 20}
    lines = server.ollama.chat("llama3:8b", QUESTION, options=options, stream=True)
    assert "Paris" in "".join(line.message.content for line in lines)
    schema = Answer.model_json_schema()
    reply = server.ollama.chat("llama3:8b", QUESTION, options=options, format=schema)
    assert Answer.model_validate_json(reply.message.content) == Answer(capital="Paris")
    assert list(server.ollama.pull("llama3:8b", stream=True))[-1].status == "success"
    assert server.ollama.show("llama3:8b").details.parameter_size == "134.52M"


def test_a_context_keeps_a_bos_that_opens_every_turn(server):
    options = {"temperature": 0, "num_predict": 4}
    first = server.ollama.generate("llama3:8b", "Hi", options=options).context
    second = server.ollama.generate("llama3:8b", "And?", context=first, options=options).context
    joint = server.answer("/extras/tokenize", input="<|im_end|>\n<|im_start|>")["tokens"]
    assert second[len(first) :][:3] == joint


def test_the_examples_in_the_manual(server, capsys):
    text = (REPOSITORY / "docs" / "server.md").read_text(encoding="utf-8")
    for example in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(example.replace('"smol"', '"llama3:8b"'), {"URL": server.url})
    assert len(capsys.readouterr().out.splitlines()) >= 2


def test_taskweavers_requests(chat_path):
    """They set no limit and no seed, so here the model is one that keeps to a script."""
    system = {"role": "system", "content": "You are the Planner"}
    plan = '{"response": {"send_to": "User"}}'
    with (
        serving(chat_path, "--model_alias", "llama3:8b") as server,
        server.hooks.set("script", plan),
    ):

        def post(path, **body):
            response = server.post(path, model="llama3:8b", **body)
            assert response.status_code == 200, response.text
            return [json.loads(line) for line in response.iter_lines()]

        for extra in ({}, {"format": "json"}):
            chat = {"messages": [system, QUESTION[0] | {"name": "User"}], **extra}
            lines = post("/api/chat", stream=True, **chat)
            assert "".join(line["message"]["content"] for line in lines) == plan
            assert [line["response"] for line in post("/api/chat", stream=False, **chat)] == [plan]
            for stream in (True, False):
                generate = {"prompt": "\nHello", "system": system["content"], "stream": stream}
                assert (
                    "".join(each["response"] for each in post("/api/generate", **generate, **extra))
                    == plan
                )
        [line] = post("/api/embeddings", prompt="Hello")
        assert np.shape(line["embedding"]) == (32,)
