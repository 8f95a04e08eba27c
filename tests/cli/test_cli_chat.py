"""The chat, on a terminal."""

import re
import sys

import pytest
from cli_models import GREEDY, as_printed, chat_reply, continuation
from cli_process import terminal

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")

CTRL_A, CTRL_C, CTRL_D, UP = "\x01", "\x03", "\x04", "\x1b[A"


def prompt_length(shown: str) -> int:
    return int(re.search(r"prompt: (\d+) tokens", shown)[1])


def replies_to(model, *lines: str) -> str:
    with terminal("run", model, *GREEDY, pipe_stdout=True) as chat:
        chat.read_until(">>> ")
        for line in lines:
            chat.enter(line)
        chat.type(CTRL_D)
        assert chat.exit_status() == 0
        return chat.process.stdout.read().decode()


def test_history_is_kept_until_it_is_cleared(cli_model, cli_llm):
    first = chat_reply(cli_llm, "Hello")
    expected = [first, chat_reply(cli_llm, "Hello", first, "Why?"), chat_reply(cli_llm, "Why?")]
    assert len(set(expected)) == 3
    replies = replies_to(cli_model, "Hello", "", "Why?", "/clear", "Why?")
    assert replies == "".join(map(as_printed, expected))


def test_a_model_without_a_template_continues_one_running_text(cli_base_model, cli_llm):
    first = continuation(cli_llm, "The sky")
    second = continuation(cli_llm, f"The sky{first}\nA goat")
    assert replies_to(cli_base_model, "The sky", "A goat") == as_printed(first) + as_printed(second)


def test_a_message_can_span_lines(cli_model, cli_llm):
    replies = replies_to(cli_model, '"""\nOne\n\n/bye"""', "/clear", "One\\\n\\\n/bye")
    assert replies == as_printed(chat_reply(cli_llm, "One\n\n/bye")) * 2


@pytest.mark.parametrize("farewell", ["/bye", "/exit"])
def test_commands(cli_model, farewell):
    with terminal("run", cli_model, *GREEDY) as chat:
        assert "/help" in chat.read_until(">>> ")
        assert "Forget the conversation" in chat.enter("/help")
        assert "Unknown command /nope" in chat.enter("/nope")
        assert "generation:" in chat.enter("/etc/hosts is what?")
        chat.type(farewell + "\n")
        assert chat.exit_status() == 0


def test_lines_can_be_recalled_edited_and_pasted(cli_model):
    if "GNU" not in pytest.importorskip("readline").__doc__:
        pytest.skip("needs GNU readline")
    with terminal("run", cli_model, *GREEDY) as chat:
        chat.read_until(">>> ")
        chat.enter("clear")
        assert "Cleared the conversation" in chat.enter(f"{UP}{CTRL_A}/")
        assert "generation:" in chat.enter("\x1b[200~One\n/bye\x1b[201~")
        assert "Forget the conversation" in chat.enter("/help")


def test_ctrl_c_stops_a_reply_and_keeps_the_chat(cli_model):
    with terminal("run", cli_model, "--temp", 0) as chat:
        chat.read_until(">>> ")
        chat.type("Hello\n")
        chat.read_until("Hello")
        chat.read_until("e")  # The reply has begun.
        chat.type(CTRL_C)
        assert "Traceback" not in chat.read_until("(stopped)")
        chat.read_until(">>> ")
        assert "Forget the conversation" in chat.enter("/help")
        chat.type("Again\n")
        chat.read_until("Again")
        chat.read_until("e")  # The reply has begun.
        chat.type(CTRL_C)
        chat.read_until("(stopped)")
        chat.read_until(">>> ")
        chat.type(CTRL_D)
        assert chat.exit_status() == 0


def test_a_full_context_drops_the_oldest_turns_but_a_long_message_drops_none(cli_model):
    with terminal("run", cli_model, "-c", 256, *GREEDY) as chat:
        chat.read_until(">>> ")
        shown = [chat.enter("Hello")]
        assert "exceed context window of 256" in chat.enter("1 2 3 " * 100)
        while "dropped its oldest" not in shown[-1]:
            assert len(shown) < 20
            shown.append(chat.enter("Hello"))
    *growing, after = map(prompt_length, shown)
    assert growing == sorted(set(growing))
    assert growing[0] < after <= 128 < growing[-1]
    assert "cached)" in shown[1]
    assert all("generation: 8 tokens" in each for each in shown)


def test_quiet_does_not_hide_that_turns_are_dropped(cli_model):
    with terminal("run", cli_model, "-c", 256, "--quiet", *GREEDY) as chat:
        chat.read_until(">>> ")
        assert "dropped" not in chat.enter("1" * 150)
        assert "dropped its oldest 1 turn" in chat.enter("2" * 150)


@pytest.mark.skipif(sys.platform != "linux", reason="other terminals take no more of a full line")
def test_nothing_typed_is_dropped_or_garbled_in_silence(cli_model, cli_llm):
    with terminal("run", cli_model, *GREEDY, pipe_stdout=True) as chat:
        chat.read_until(">>> ")
        assert "Unknown command /clear the last turn" in chat.enter("/clear the last turn")
        assert "terminal cuts a line" in chat.enter("a" * 4200)
        assert "the byte 0xe4 is not" in chat.enter("K\udce4se")
        chat.enter("Hello")
        chat.type(CTRL_D)
        assert chat.process.stdout.read().decode() == as_printed(chat_reply(cli_llm, "Hello"))


def test_a_reply_cannot_control_the_terminal(cli_model, cli_llm):
    controls = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
    assert controls.search(chat_reply(cli_llm, "Hello", max_tokens=300))
    with terminal("run", cli_model, "Hello", "--temp", 0, "-n", 300) as screen:
        assert not controls.search(screen.read_until("cut off"))
