"""Ollama's gemma4 and gpt-oss, which carry no Jinja template, through both protocols."""

import json

import pytest
from server_process import HI, serving

from support.commands import run_command
from support.ollama_store import add_to_store
from support.tiny_gguf import SMALL, TURN_START, Shape, TinyModel
from surefoot import Llama

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]

# Its markers, its other layers, and what it writes to think and then call.
MODELS = {
    "gemma4": (
        "<|turn> <turn|>",
        {"template": "{{ .Prompt }}", "config": json.dumps({"renderer": "gemma4"})},
        '<|channel>thought\nHm<channel|><|tool_call>call:weather{city:<|"|>Oslo<|"|>}<tool_call|>',
    ),
    "gpt-oss": (
        "<|start|> <|channel|> <|message|> <|end|>",
        {"template": "<|start|>user<|message|>{{ .Prompt }}<|end|><|start|>assistant"},
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary "
        'to=functions.weather<|message|>{"city": "Oslo"}',
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untemplated")
    for name, (markers, layers, _) in MODELS.items():
        shape = Shape(**vars(SMALL) | {"context_length": 2048})
        model = TinyModel("F32", shape, metadata={"tokenizer.chat_template": None})
        model.metadata["tokenizer.ggml.tokens"][TURN_START] = "<|unused|>"
        for at, marker in enumerate(markers.split(), 1):
            model.metadata["tokenizer.ggml.tokens"][-at] = marker
            model.metadata["tokenizer.ggml.token_type"][-at] = 3
            model.metadata["tokenizer.ggml.merges"].pop()
        weights = model.write(folder / f"{name}.gguf").read_bytes()
        add_to_store(folder, f"registry.ollama.ai/library/{name}/latest", model=weights, **layers)
    return folder


@pytest.fixture(scope="module")
def server(own_surroundings, folder):
    with serving(OLLAMA_MODELS=str(folder)) as running:
        yield running


@pytest.mark.parametrize("name", MODELS)
def test_thoughts_and_calls(server, name):
    with server.hooks.set("script", MODELS[name][2]):
        reply = server.ollama.chat(name, HI, tools=TOOLS, think=True).message
        options = {"messages": HI, "tools": TOOLS, "reasoning_effort": "low"}
        message = server.openai.chat.completions.create(model=name, **options).choices[0].message
    assert reply.thinking == message.reasoning_content == "Hm"
    assert reply.tool_calls[0].function.arguments == {"city": "Oslo"}
    assert json.loads(message.tool_calls[0].function.arguments) == {"city": "Oslo"}
    assert server.ollama.show(name).capabilities == ["completion", "tools", "thinking"]


def test_the_library_the_command_and_the_server_answer_alike(server, folder):
    with Llama(folder / "gemma4.gguf", device="cpu") as llm:
        reply = llm.create_chat_completion(HI, temperature=0, max_tokens=8)
    expected = reply["choices"][0]["message"]["content"]
    options = {"temperature": 0, "num_predict": 8}
    assert server.ollama.generate("gemma4", "Hi", options=options).response == expected
    printed = run_command("run", folder / "gemma4.gguf", "Hi", "--temp", 0, "-n", 8).output
    assert printed.rstrip() == expected.rstrip()
