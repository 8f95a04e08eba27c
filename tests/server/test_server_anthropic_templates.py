"""With each published template, a turn of Claude Code's finds the one before it in the cache."""

import json

import pytest
from server_process import serving

from support.shared_data import TEMPLATES, published_template
from support.tiny_gguf import SMALL, TinyModel

pytestmark = pytest.mark.full

SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "maxLength": 524288}}}
TOOLS = [
    {"name": "Read", "description": "Reads a file.", "input_schema": SCHEMA},
    {
        "name": "Pause",
        "description": "Waits.",
        "input_schema": {"type": "object", "properties": {}},
    },
]
# A template may end a prompt with what it leaves out of history, such as an open thought.
LONGEST_ENDING = 40


@pytest.fixture(scope="module")
def server(own_surroundings, tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("templates"), []
    for name in TEMPLATES:
        values = {"tokenizer.chat_template": published_template(name), "llama.context_length": 8192}
        path = TinyModel("F32", SMALL, metadata=values).write(folder / f"{name}.gguf")
        models.append({"model": str(path)})
    (config := folder / "config.json").write_text(json.dumps({"models": models}))
    with serving("--config_file", config) as running:
        yield running


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_turn_costs_only_its_new_tokens(server, name):
    messages = [
        {"role": "user", "content": "Read the files"},
        {"role": "system", "content": "These skills are there: none"},
    ]
    earlier = 0
    for turn in range(4):
        system = [f"x-anthropic-billing-header: cch={turn};", "You are a coding agent."]
        usage = server.anthropic.beta.messages.create(
            model=name,
            system=[{"type": "text", "text": text} for text in system],
            messages=messages,
            tools=TOOLS,
            thinking={"type": "adaptive"},
            output_config={"effort": "high"},
            max_tokens=0,
            extra_body={"keep_alive": 0} if turn == 3 else {},
        ).usage
        assert usage.cache_read_input_tokens >= earlier - LONGEST_ENDING, turn
        earlier = usage.cache_read_input_tokens + usage.input_tokens

        thought = {"type": "thinking", "thinking": "The next file, then. " * 3, "signature": "a"}
        use = {"type": "tool_use", "id": f"toolu_{turn}", "name": "Read", "input": {"path": "a"}}
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": "A line\n" * 20}
        messages += [
            {"role": "assistant", "content": [thought, use]},
            {"role": "user", "content": [result]},
            {"role": "system", "content": f"Tokens left: {9000 - earlier}"},
        ]
