"""Prompts that arrive on stdin."""

import codecs
import shlex
import sys

import pytest
from cli_models import GREEDY, as_printed, chat_reply
from cli_process import COMMAND, TIMEOUT_SECONDS, start, surefoot, terminal

TEXT = "  Käse für\n\nthe goat"
WINDOWS_TEXT = f"\n{TEXT}\n\n".replace("\n", "\r\n")


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(TEXT.encode(), id="clean"),
        pytest.param(WINDOWS_TEXT.encode("utf-8-sig"), id="utf-8 with a mark"),
        pytest.param(WINDOWS_TEXT.encode("utf-16"), id="utf-16"),
        pytest.param(codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), id="utf-16-be"),
        pytest.param(WINDOWS_TEXT.encode("utf-16-le"), id="utf-16 without a mark"),
    ],
)
def test_any_spelling_of_a_text_gives_the_same_reply(cli_model, cli_llm, data):
    result = surefoot("run", cli_model, *GREEDY, stdin=data)
    assert result.output == as_printed(chat_reply(cli_llm, TEXT))


def test_piped_text_comes_before_the_prompt_unless_it_is_refused(cli_model, cli_llm):
    words = ["run", cli_model, "Summarize.", *GREEDY]
    joined = surefoot(*words, stdin=b"Some notes\n")
    assert joined.output == as_printed(chat_reply(cli_llm, "Some notes\n\nSummarize."))
    alone = surefoot(*words, "--no-stdin", stdin=b"Some notes\n")
    assert alone.output == as_printed(chat_reply(cli_llm, "Summarize."))


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "is empty"), (b"\xef\xbb\xbf \r\n", "is empty"), (b"\x7fELF\0\0\0\0\xff", "not text")],
)
def test_input_without_text_is_an_error(cli_model, data, cause):
    assert cause in surefoot("run", cli_model, stdin=data).error


@pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal and a POSIX shell")
def test_a_silent_pipe_is_given_up_unless_someone_meant_it(cli_model, cli_llm, tmp_path):
    """The three wait side by side, and the first to give up shows that the patience is spent."""
    words = ["run", cli_model, "Hello", *GREEDY]
    joined = as_printed(chat_reply(cli_llm, "Late\n\nHello")).encode()
    # `set -m` makes jobs as an interactive shell does, and the first waits for a typed line.
    job = shlex.join([*COMMAND, *map(str, words)])
    pipeline = f"set -m; head -n 1 | {job} > {shlex.quote(str(tmp_path / 'reply'))}; echo over"
    with (
        terminal("-c", pipeline, command=["bash"]) as shell,
        start(*words, "--stdin") as patient,
        start(*words) as inherited,
    ):
        assert inherited.wait(TIMEOUT_SECONDS) == 0
        assert inherited.stdout.read() == as_printed(chat_reply(cli_llm, "Hello")).encode()
        assert b"Nothing came on stdin" in inherited.stderr.read()

        assert patient.communicate(b"Late\n", TIMEOUT_SECONDS)[0] == joined
        shell.type("Late\n")
        shell.read_until("over")
        assert (tmp_path / "reply").read_bytes() == joined
