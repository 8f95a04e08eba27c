"""Prompts that arrive on stdin."""

import codecs
import os
import sys

import pytest
from cli_models import GREEDY, as_printed, chat_reply
from cli_process import TIMEOUT_SECONDS, start, surefoot

from support.commands import run_command

TEXT = "  Käse für\n\nthe goat"
WINDOWS_TEXT = f"\n{TEXT}\n\n".replace("\n", "\r\n")


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(TEXT.encode(), id="clean"),
        pytest.param(WINDOWS_TEXT.encode("utf-8-sig"), id="utf-8 with a mark"),
        pytest.param(WINDOWS_TEXT.encode("utf-16"), id="utf-16"),
        pytest.param(codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), id="utf-16-be"),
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


@pytest.mark.parametrize("text", ["a\0b", "\0Name", "one.txt\0two.txt\0", "Käse für\0 the goats"])
def test_a_nul_is_part_of_the_text(cli_model, cli_llm, text):
    result = run_command("run", cli_model, *GREEDY, stdin=text.encode())
    assert f"prompt: {prompt_length(cli_llm, text)} tokens" in result.stderr
    assert result.output == as_printed(chat_reply(cli_llm, text)).replace("\r", "\n")


def prompt_length(llm, text):
    response = llm.create_chat_completion([{"role": "user", "content": text}], max_tokens=1)
    return response["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"\x7fELF\2\1\1\0\0\0\0", "not text"),
        ("Some\nKäse".encode("cp1252"), "not UTF-8 (byte 0xe4 on line 2)"),
        ("Kä".encode()[:-1], "not UTF-8"),
    ],
)
def test_input_without_text_is_an_error(cli_model, data, cause):
    assert cause in run_command("run", cli_model, stdin=data).error


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes")
def test_a_slow_pipe_is_read_to_its_end(cli_model, cli_llm):
    """One is silent at first, and one pauses, in a mode that some parents leave a pipe in."""
    words = ["run", cli_model, "Hello", *GREEDY, "--quiet"]
    joined = as_printed(chat_reply(cli_llm, "Late\n\nHello")).encode()
    with start(*words) as silent, start(*words, preexec_fn=lambda: os.set_blocking(0, 0)) as paused:
        os.write(paused.stdin.fileno(), b"La")
        for process, rest in ((silent, b"Late\n"), (paused, b"te\n")):
            assert b"Waiting for stdin to end. Pass --no-stdin" in process.stderr.readline()
            assert process.communicate(rest, TIMEOUT_SECONDS)[0] == joined


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX devices")
def test_stdin_that_cannot_be_read_or_has_no_end(cli_model, cli_llm):
    words = ["run", cli_model, "Hello", *GREEDY]
    with open(os.devnull, "w") as as_nohup, start(*words, stdin=as_nohup) as process:
        assert process.stdout.read() == as_printed(chat_reply(cli_llm, "Hello")).encode()
    with open("/dev/zero") as endless, start(*words, stdin=endless) as process:
        assert b"more than 64 MiB on stdin" in process.stderr.read()


def test_a_piped_prompt_over_the_context_is_never_cut(cli_model):
    for flags in ([], ["--raw"], ["--system", "Be brief", "-n", 1]):
        result = run_command("run", cli_model, "Hi", "-c", 256, *flags, stdin=b"1 2 3\n" * 100)
        assert "exceed context window of 256" in result.error
