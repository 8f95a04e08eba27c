"""The real Codex CLI and opencode edit a file, with the settings that docs/agents.md gives."""

import dataclasses
import itertools
import json
import os
import re
from pathlib import Path

import pytest
import sealed_turn
from response_shapes import events_in, final_response

from support.pictures import noise
from support.shared_data import REPOSITORY, published_template
from support.tiny_gguf import SMALL, TinyModel
from support.tiny_vision import SEEING_SHAPE, write_seeing_model

pytestmark = pytest.mark.full

PATCH = "*** Begin Patch\n*** Update File: greeting.txt\n@@\n-Helo\n+Hello\n*** End Patch\n"
DONE = "The greeting is mended."
TASK = "Mend the spelling in greeting.txt"


def program(pattern):
    """Of the builds that npm installs, the usual one has the shortest name."""
    if not (packages := os.environ.get("SUREFOOT_AGENTS")):
        pytest.skip("SUREFOOT_AGENTS is not set: run scripts/test --full agents")
    return min(map(str, Path(packages).glob(pattern)), key=len)


def examples(heading):
    page = (REPOSITORY / "docs" / "agents.md").read_text("utf-8")
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return dict(re.findall(r"^```(\w+)\n(.*?)^```", section, re.MULTILINE | re.DOTALL))


def call(name, **arguments):
    text = json.dumps({"name": name, "arguments": arguments})
    return f"<think>\nI need {name}.\n</think>\n\n<tool_call>\n{text}\n</tool_call>"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Nearly every byte is a token, so an agent's prompt is four times as long as it would be."""
    shape = dataclasses.replace(SMALL, context_length=65536)
    metadata = {"tokenizer.chat_template": published_template("Qwen-Qwen3-0.6B")}
    path = tmp_path_factory.mktemp("agents") / "qwen.gguf"
    return TinyModel("F32", shape, metadata=metadata).write(path)


@pytest.fixture(scope="module")
def seeing_model(tmp_path_factory):
    shape = dataclasses.replace(SEEING_SHAPE, context_length=65536)
    metadata = {"tokenizer.chat_template": published_template("Qwen3.5-4B")}
    folder = tmp_path_factory.mktemp("seeing")
    return write_seeing_model(folder, "qwen3vl", shape=shape, metadata=metadata)[0]


@pytest.fixture
def greeting(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "project").mkdir()
    (path := tmp_path / "project" / "greeting.txt").write_text("Helo\n")
    return path


def check_reuse(usages):
    """Each request finds the whole of the last one's prompt in the cache."""
    assert len(usages) > 1
    for (earlier, _), (_, cached) in itertools.pairwise(usages):
        assert cached >= earlier > 1000


def run_codex(folder, model, scripts, *settings):
    """Gives each request's body and response."""
    (home := folder / "home" / ".codex").mkdir()
    (home / "config.toml").write_text(examples("Codex CLI")["toml"])
    quiet = [
        "analytics.enabled=false",
        "feedback.enabled=false",
        "check_for_update_on_startup=false",
    ]
    # The scripted model counts in bytes.
    settings = [*quiet, 'approval_policy="never"', "model_context_window=65536", *settings]
    flags = [f"--config={each}" for each in settings]
    command = [program(".bin/codex"), "exec", "--skip-git-repo-check", "--sandbox=workspace-write"]
    output, exchanges = sealed_turn.run(folder, model, [*command, *flags, TASK], scripts, {})
    assert output.strip() == DONE
    routes = [(each["route"], each["status"]) for each in exchanges]
    assert routes == [("POST /v1/responses", 200)] * len(scripts)
    return [(each["body"], final_response(events_in(each["answer"]))) for each in exchanges]


def usages_of(turns):
    usages = [response["usage"] for _, response in turns]
    return [
        (each["input_tokens"], each["input_tokens_details"]["cached_tokens"]) for each in usages
    ]


def test_codex_as_it_comes(tmp_path, model, greeting):
    edit = call("exec_command", cmd="sed -i s/Helo/Hello/ greeting.txt")
    turns = run_codex(tmp_path, model, [call("goals__get_goal"), edit, DONE], 'web_search="cached"')
    assert greeting.read_text() == "Hello\n"
    check_reuse(usages_of(turns))
    (first, response), (second, _), _ = turns
    kinds = [{tool["type"] for tool in each["tools"]} for each in (first, response)]
    assert kinds == [{"function", "namespace", "web_search"}, {"function", "namespace"}]
    thought, called, result = second["input"][-3:]
    assert (thought["type"], called["namespace"], called["name"]) == (
        "reasoning",
        "goals",
        "get_goal",
    )
    assert json.loads(result["output"])["goal"] is None


def test_codex_with_a_catalogue_patches_under_its_grammar(tmp_path, model, greeting):
    (catalogue := tmp_path / "models.json").write_text(examples("Codex CLI")["json"])
    scripts = [call("apply_patch", input=PATCH), DONE]
    turns = run_codex(tmp_path, model, scripts, f'model_catalog_json="{catalogue}"')
    assert greeting.read_text() == "Hello\n"
    check_reuse(usages_of(turns))
    item = turns[0][1]["output"][-1]
    assert (item["type"], item["input"]) == ("custom_tool_call", PATCH)


def test_codex_compacts_a_long_conversation(tmp_path, model, greeting):
    scripts = [call("exec_command", cmd="cat greeting.txt"), "It says Helo.", DONE]
    turns = run_codex(tmp_path, model, scripts, "model_auto_compact_token_limit=30000")
    assert "It says Helo." in json.dumps(turns[-1][0]["input"])
    assert "function_call" not in [item["type"] for item in turns[-1][0]["input"]]


def looking(tool, argument, folder):
    """Scripts in Qwen 3.5's syntax, for two pictures with names of one length."""
    for name, side in (("a", 256), ("b", 512)):
        noise(side, side).save(path := folder / f"{name}.png")
        called = f"<function={tool}>\n<parameter={argument}>\n{path}\n</parameter>\n</function>"
        yield f"Look.\n</think>\n\n<tool_call>\n{called}\n</tool_call>"
    yield f"Seen.\n</think>\n\n{DONE}"


def check_sight(usages, rewritten=""):
    """The second picture has 768 more rows than the first. Each byte is a token."""
    check_reuse([(tokens - len(rewritten), cached) for tokens, cached in usages])
    first, second = (later - earlier for (earlier, _), (later, _) in itertools.pairwise(usages))
    assert second - first == pytest.approx(768, abs=50)


def test_codex_shows_pictures(tmp_path, seeing_model, greeting):
    scripts = list(looking("view_image", "path", greeting.parent))
    check_sight(usages_of(run_codex(tmp_path, seeing_model, scripts)))


def test_codex_goes_on_with_a_model_that_cannot_see(tmp_path, model, greeting):
    noise().save(picture := greeting.with_name("a.png"))
    turns = run_codex(tmp_path, model, [call("view_image", path=str(picture)), DONE])
    assert "input_image" in json.dumps(turns[-1][0]["input"])


def run_opencode(folder, model, scripts, **described):
    """Gives each request's tokens, and those of them that were cached."""
    settings = json.loads(examples("opencode")["json"])
    settings |= {"autoupdate": False, "share": "disabled", "experimental": {"openTelemetry": False}}
    settings["provider"]["surefoot"]["models"]["local"]["limit"]["context"] = 65536
    settings["provider"]["surefoot"]["models"]["local"] |= described
    off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    variables = {f"OPENCODE_DISABLE_{each}": "1" for each in off}
    variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings)
    # With a title, it asks the model for none.
    command = [program("opencode-linux-*/bin/opencode"), "run", "--title", "Spelling", TASK]
    output, exchanges = sealed_turn.run(folder, model, command, scripts, variables)
    assert output.strip() == DONE
    routes = [(each["route"], each["status"]) for each in exchanges]
    assert routes == [("POST /v1/chat/completions", 200)] * len(scripts)
    usages = [json.loads(each["answer"].split("data: ")[-2])["usage"] for each in exchanges]
    return [(u["prompt_tokens"], u["prompt_tokens_details"]["cached_tokens"]) for u in usages]


def test_opencode(tmp_path, model, greeting):
    scripts = [
        call("read", filePath=str(greeting)),
        call("edit", filePath=str(greeting), oldString="Helo", newString="Hello"),
        DONE,
    ]
    check_reuse(run_opencode(tmp_path, model, scripts))
    assert greeting.read_text() == "Hello\n"


def test_opencode_shows_pictures(tmp_path, seeing_model, greeting):
    scripts = list(looking("read", "filePath", greeting.parent))
    modalities = {"input": ["text", "image"], "output": ["text"]}
    # It sends a tool's picture in a user's turn, after which the template drops earlier thoughts.
    usages = run_opencode(tmp_path, seeing_model, scripts, modalities=modalities)
    check_sight(usages, rewritten="<think>\n")


def test_opencode_goes_on_with_a_model_that_cannot_see(tmp_path, model, greeting):
    noise().save(picture := greeting.with_name("a.png"))
    check_reuse(run_opencode(tmp_path, model, [call("read", filePath=str(picture)), DONE]))
