"""`list`, `pull`, `create`, `show`, `cp` and `rm`, as one day's commands."""

import json
import re

import pytest
from cli_process import surefoot

from support.catalogue import empty_catalogue

pytestmark = pytest.mark.full


@pytest.fixture
def world(tmp_path):
    with empty_catalogue(tmp_path) as surroundings:
        yield surroundings


def test_pull_list_and_remove(world, tiny_path):
    world.registry.add("library/tiny:1b", model=(weights := tiny_path.read_bytes()))
    world.hub.publish("acme/m", {"m-Q8_0.gguf": weights + b"\0"})
    pulled = surefoot("pull", "tiny:1b", "hf.co/acme/m:Q8_0")
    size = r"[\d.]+ [kM]B"
    assert re.fullmatch(rf"tiny:1b is ready \({size}\)\nhf.co/acme/m:Q8_0 is .*\n", pulled.output)
    assert pulled.stderr.count("100%") == 2
    listed = surefoot("list").output
    assert re.search(rf"^tiny:1b +{size} +\d+ seconds? ago +Ollama's registry$", listed, re.M)
    removed = surefoot("rm", "tiny:1", "tiny:1b", "acme/m:q8_0")
    assert (removed.status, removed.stdout.count("which freed")) == (1, 2)
    assert "Did you mean tiny:1b?" in removed.stderr
    assert world.held() == []


def test_a_modelfile_applies_to_run_and_batch(world, cli_model, cli_llm, tmp_path):
    assert "surefoot pull" in surefoot("list").stderr
    (folder := tmp_path / "my models").mkdir()
    (folder / "m.gguf").write_bytes(cli_model.read_bytes())

    def create(system):
        text = f"FROM ./m.gguf\r\nSYSTEM {system}\r\nPARAMETER top_k 1\r\nPARAMETER num_predict 5"
        (folder / "Modelfile").write_text(text, "utf-16", newline="")
        assert surefoot("create", "pirate", "-f", folder / "Modelfile").output.startswith("Created")

    create("Arr")
    shown = surefoot("show", "pirate").output
    assert surefoot("create", "again", "-f", "-", stdin=shown.encode()).status == 0
    assert surefoot("cp", "again", "third").status == 0
    messages = [{"role": "system", "content": "Arr"}, {"role": "user", "content": "Hi"}]
    expected = cli_llm.create_chat_completion(messages, top_k=1, max_tokens=5)["choices"][0]
    flags = ("--system", "Arr", "--top-k", 1, "-n", 5)
    assert surefoot("run", "third", "Hi").output == surefoot("run", cli_model, "Hi", *flags).output

    line = {"custom_id": "a", "url": "/v1/chat/completions", "body": {"messages": messages[1:]}}
    (world.work / "in.jsonl").write_text(json.dumps(line | {"method": "POST"}))
    batch = ("batch", "pirate", "in.jsonl", "out.jsonl")
    assert (done := surefoot(*batch)).status == 0, done.stderr
    body = json.loads((world.work / "out.jsonl").read_text())["response"]["body"]
    assert body["choices"][0]["message"]["content"] == expected["message"]["content"]
    create("Ahoy")
    assert "left alone" in surefoot(*batch).stderr  # Its answers are another model's now.

    assert "did not download" in surefoot("rm", "pirate", "again", "third").output
    assert "is your own" in surefoot("rm", folder / "m.gguf").error
    assert "it is a model" in surefoot("create", "a", "-f", folder / "m.gguf").error
    wrong = b"FROM b\nPARAMETER repeat_penalty -1"
    assert "cannot be used" in surefoot("create", "a", "-f", "-", stdin=wrong).error
    assert (surefoot("list", "--json").output, world.registry.requests) == ("[]\n", [])
