"""The chat's /set, /show, /save and /load, on a terminal."""

import json
import sys
from contextlib import contextmanager

import pytest
from cli_models import GREEDY, as_printed, chat_reply, with_rows_set
from cli_process import terminal

from support.commands import run_command
from surefoot import Llama
from surefoot.llama_speculative import LlamaPromptLookupDecoding
from surefoot.store import catalog

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")


@pytest.fixture(autouse=True)
def own_catalogue(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "no-ollama"))


@contextmanager
def chatting(*words, replies):
    """The chat must print just these replies."""
    with terminal("run", *words, pipe_stdout=True) as chat:
        chat.read_until(">>> ")
        yield chat
        chat.type("/bye\n")
        assert chat.exit_status() == 0
        assert chat.process.stdout.read().decode() == "".join(map(as_printed, replies))


def test_what_is_set_takes_effect_and_is_shown(cli_model, cli_llm):
    system = "Be\nbrief."
    first = chat_reply(cli_llm, "Hello")
    second = chat_reply(cli_llm, "Hello", first, "Why?", system=system, max_tokens=5)
    seeded = chat_reply(cli_llm, "Hello", system=system, max_tokens=5, temperature=2, seed=7)
    with chatting(cli_model, *GREEDY, replies=[first, second, seeded]) as chat:
        assert "no system message" in chat.enter("/show system")
        chat.enter("Hello")
        chat.enter(f'/set system """{system}"""')
        chat.enter("/set parameter num_predict 5")
        assert "generation: 5 tokens" in chat.enter("Why?")
        assert "context of 512 tokens" in chat.enter("/set parameter num_ctx 512")
        for line in (
            "/clear",
            "/set parameter temperature 2",
            "/set parameter seed 7",
            "/set quiet",
        ):
            chat.enter(line)
        assert "generation:" not in chat.enter("Hello")
        chat.enter(r'/set parameter stop "a b" "\n#"')
        rows = [line.split(None, 1) for line in chat.enter("/show parameters").splitlines()[1:]]
        assert {name: json.loads(value) for name, value in rows} == {
            "num_ctx": 512, "num_predict": 5, "temperature": 2, "seed": 7, "stop": ["a b", "\n#"]
        }  # fmt: skip
        assert "Be\r\nbrief." in chat.enter("/show system")
        assert "cpu (" in chat.enter("/show info")
        assert "{% for" in chat.enter("/show template").replace("{%-", "{%")
        assert "names no licence" in chat.enter("/show license")


@pytest.mark.full
def test_mistakes_are_explained_and_cost_nothing(cli_model, cli_llm, tmp_path):
    first = chat_reply(cli_llm, "Hello")
    (broken := tmp_path / "broken.gguf").write_bytes(cli_model.read_bytes()[:-5000])
    mistakes = {
        "/set": "/set parameter NAME VALUE",
        "/set colour": "Unknown command /set colour",
        "/set parameter temprature 1": "Did you mean temperature?",
        "/set parameter temperature hot": "expected a number that is 0 or more, not 'hot'",
        "/set parameter top_p": "expected a number from 0 to 1",
        "/set parameter mirostat 9": "mirostat",
        '/set parameter stop "open': "No closing quotation",
        "/show all": "/show parameters",
        "/save": "Give a name",
        "/save ../up": "cannot name a model",
        f"/load {tmp_path}/absent.gguf": "does not exist",
        "/load " + "x" * 3000: "surefoot: error:",
        f"/load {broken}": "surefoot: error:",
    }
    replies = [first, chat_reply(cli_llm, "Hello", first, "Why?")]
    with chatting(cli_model, *GREEDY, replies=replies) as chat:
        chat.enter("Hello")
        for line, explanation in mistakes.items():
            assert explanation in chat.enter(line)
        chat.enter("Why?")


def test_a_saved_chat_is_a_model_that_carries_on(cli_model, cli_llm):
    first = chat_reply(cli_llm, "Hello", system="Be brief.", max_tokens=5)
    second = chat_reply(cli_llm, "Hello", first, "Why?", system="Be brief.", max_tokens=5)
    fresh = chat_reply(cli_llm, "Why?", system="Be brief.", max_tokens=5)
    with chatting(cli_model, *GREEDY, replies=[first, second, fresh]) as chat:
        for line in ("/set system Be brief.", "/set parameter num_predict 5", "Hello"):
            chat.enter(line)
        assert "MESSAGE user Hello" in chat.enter("/show modelfile")
        assert "warning" not in chat.enter("/save goats")
        for line in ("/clear", "/set system Be long.", "/set parameter num_predict 2"):
            chat.enter(line)
        assert " Hello" in chat.enter("/load goats")
        for line in ("Why?", "/clear", "/save empty", "Why?"):
            chat.enter(line)
    assert "goats" in run_command("list").output
    assert run_command("run", "goats", "Why?").output == as_printed(second)
    assert run_command("run", "empty", "Why?").output == as_printed(fresh)
    assert run_command("rm", "goats", "empty").status == 0
    assert cli_model.exists()


@pytest.mark.full
def test_another_model_can_be_loaded_but_not_saved_over(cli_model, tmp_path):
    other = with_rows_set(cli_model, tmp_path / "other.gguf", "output.weight", slice(3, 150), 0)
    catalog.create_from("other", catalog.Recipe(str(other)), tmp_path)
    with Llama(other, device="cpu") as llm:
        expected = chat_reply(llm, "Hello")
    with chatting(cli_model, *GREEDY, "--chat-format", "llama-2", replies=[expected]) as chat:
        assert "other is another model" in chat.enter("/save other")
        assert "give them again: --chat-format" in chat.enter("/save mine")
        chat.enter("/load other")
        chat.enter("Hello")


@pytest.mark.full
def test_format_thinking_and_history_can_be_switched(cli_model):
    template = "{{ messages[-1].content }}{{ enable_thinking }}{{ reasoning_effort }}"
    overrides = {"tokenizer.chat_template": template}
    with Llama(cli_model, device="cpu", kv_overrides=overrides) as llm:
        replies = [chat_reply(llm, "Hi" + each) for each in ("False", "Truehigh")]
        replies.append(chat_reply(llm, "HiTrue", response_format={"type": "json_object"}))
    assert len(set(replies)) == 3
    flag = f"--override-kv=tokenizer.chat_template=str:{template}"
    with chatting(cli_model, *GREEDY, flag, replies=replies) as chat:
        for settings in (["nothink"], ["think high"], ["think", "format json"]):
            for line in (*(f"/set {each}" for each in settings), "Hi", "/clear"):
                chat.enter(line)
    if "GNU" in pytest.importorskip("readline").__doc__:
        with terminal("run", cli_model) as chat:
            chat.read_until(">>> ")
            chat.enter("/set nohistory")
            chat.enter("/clear")
            assert "Set nohistory" in chat.enter("\x1b[A")


def test_prompt_lookup_guesses_and_changes_no_answer(cli_model, cli_llm, monkeypatch):
    guess, calls = LlamaPromptLookupDecoding.__call__, []
    monkeypatch.setattr(
        LlamaPromptLookupDecoding, "__call__", lambda *given: calls.append(1) or guess(*given)
    )
    done = run_command("run", cli_model, "Hello", *GREEDY, "-md", "prompt-lookup-decoding")
    assert done.output == as_printed(chat_reply(cli_llm, "Hello"))
    assert calls
