"""Wrapping at words, as a terminal emulator shows it."""

import sys
import textwrap
from itertools import pairwise
from pathlib import Path

import pyte
import pytest
from cli_process import terminal

from support.tiny_gguf import SMALL, TinyModel
from surefoot.cli.wrapping import WordWrapper

PROSE = (
    "A goat keeps its footing on ledges where you would hardly find room for a toe, and it "
    "does so while eating, in the rain, with a kid or two in tow."
)
CODE = "```python\nif goat.is_on(ledge) and not raining:\n\tprint('all is well up here')\n```\n"

on_a_terminal = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")


def wrapped(text, columns, step=3):
    wrapper = WordWrapper(lambda: columns)
    pieces = [wrapper.write(text[at : at + step]) for at in range(0, len(text), step)]
    return "".join(pieces) + wrapper.flush()


def on_screen(shown, columns):
    screen = pyte.Screen(columns, 60)
    pyte.Stream(screen).feed(shown.replace("\r", "").replace("\n", "\r\n"))
    return "\n".join(line.rstrip() for line in screen.display).strip("\n")


@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize("columns", [12, 31, 80])
def test_prose_is_filled_as_textwrap_fills_it(columns, step):
    assert wrapped(PROSE, columns, step) == textwrap.fill(PROSE, columns - 1)


@pytest.mark.parametrize("start", ["- ", "12. ", "   * ", "  "])
def test_an_item_hangs_under_its_first_word(start):
    expected = textwrap.fill(start + PROSE, 39, subsequent_indent=" " * len(start))
    assert wrapped(start + PROSE, 40) == expected


@pytest.mark.parametrize(
    "block",
    [CODE, f"````\n{CODE}{PROSE}\n````\n", textwrap.indent(CODE, "   "), f"| {PROSE} | b |\n"],
    ids=["code", "code in code", "code in a list", "a table"],
)
def test_code_and_tables_are_left_as_they_are(block):
    assert wrapped(block + PROSE, 30) == block + textwrap.fill(PROSE, 29)


@pytest.mark.parametrize(
    "text",
    [
        "山羊在悬崖上也站得很稳\uff0c即使下雨也是如此。「ヤギ」は崖でも平気です。" * 2,
        "염소는 절벽에서도 발을 헛디디지 않습니다 " * 3,
        "goats 🐐🐐 on 🧗 ledges, caf\u0065\u0301 e\u0301te\u0301 " * 4,
    ],
    ids=["Chinese and Japanese", "Korean", "emoji and accents"],
)
@pytest.mark.parametrize("columns", [17, 20])
def test_wide_characters_never_make_the_terminal_wrap(text, columns):
    lines = wrapped(text, columns).split("\n")
    assert "".join("".join(lines).split()) == "".join(text.split())
    assert len(on_screen("\n".join(lines), columns).split("\n")) == len(lines)
    assert not any(line[0] in "\uff0c。」\u0301" or line[-1] == "「" for line in lines)
    if " " in text and "🐐" not in text:
        assert " ".join(lines).split() == text.split()
    else:  # No line could have held the next one too.
        assert all("\n" in on_screen(f"{a} {b}..", columns) for a, b in pairwise(lines))


def test_a_word_longer_than_a_line_is_neither_broken_nor_held():
    address = "https://example.invalid/" + "a" * 40
    assert WordWrapper(lambda: 20).write(f"See {address}") == f"See\n{address}"
    assert wrapped(f"See {address} for more", 20) == f"See\n{address}\nfor more"


@pytest.fixture
def scripted(tmp_path):
    model = TinyModel("F32", SMALL).write(tmp_path / "bytes.gguf")
    command = [sys.executable, Path(__file__).with_name("scripted_surefoot.py"), tmp_path / "said"]
    return lambda **options: terminal("run", model, "-q", command=command, **options)


@on_a_terminal
def test_a_chat_wraps_follows_a_resize_in_mid_reply_and_can_stop_wrapping(scripted, tmp_path):
    (script := tmp_path / "said").write_text(f"{PROSE}\nWait \0\n{PROSE}")
    with scripted() as chat:
        chat.resize(50)
        chat.read_until(">>> ")
        chat.type("Hi\n")
        assert on_screen(chat.read_until("Wait"), 50) == "Hi\n" + textwrap.fill(PROSE, 49)
        chat.resize(30)
        script.unlink()
        assert on_screen(chat.read_until(">>> "), 30) == textwrap.fill(PROSE, 29)
        script.write_text(PROSE)
        chat.type("/clear\n/set nowordwrap\nHi\n")  # After a resize, readline repeats its prompt.
        chat.read_until("Set nowordwrap.")
        assert PROSE in chat.read_until("tow.") + "tow."


@pytest.mark.full
@on_a_terminal
def test_a_pipe_gets_the_reply_as_it_is(scripted, tmp_path):
    (tmp_path / "said").write_text(PROSE)
    with scripted(pipe_stdout=True) as chat:
        chat.resize(30)
        chat.read_until(">>> ")
        chat.enter("Hi")
        chat.type("/bye\n")
        assert chat.process.stdout.read().decode() == PROSE + "\n"
