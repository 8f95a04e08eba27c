"""Stream a model's reply to stdout. With no prompt, open a chat.

examples:
  surefoot run HuggingFaceTB/SmolLM2-360M-Instruct "Why is the sky blue?"
  surefoot run model.gguf --temp 0 "Summarize this." < notes.txt
  surefoot run HuggingFaceTB/SmolVLM-256M-Instruct --image sign.jpg "What does it say?"
  surefoot run model.gguf --system "Answer in French."
"""

import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import closing
from dataclasses import replace

from surefoot.cli import console, model_source, option_flags, pictures, piped_input, values
from surefoot.cli.chat import chat
from surefoot.cli.session import Session
from surefoot.errors import InvalidArgumentError
from surefoot.model.options.defaults import USUAL
from surefoot.model.options.reply import ReplyOptions
from surefoot.vision.limits import check_count
from surefoot.vision.pictures import Picture

SUMMARY = "answer a prompt, or chat"
OPERANDS = "MODEL [PROMPT ...]"


def add_arguments(parser: ArgumentParser) -> None:
    model_source.add_source_arguments(parser)
    parser.add_argument(
        "prompt",
        nargs="*",
        type=values.text,
        default=[],
        metavar="PROMPT",
        help="follows any text or picture piped to stdin",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print where the model runs")
    _add_prompt_arguments(parser)
    _add_reply_arguments(parser)


def _add_prompt_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the prompt")
    group.add_argument(
        "-sys",
        "--system",
        "--system-prompt",
        type=values.text,
        metavar="TEXT",
        help="the system message; in plain text, a first paragraph",
    )
    group.add_argument(
        "--image",
        type=values.name,
        action="append",
        default=[],
        metavar="FILE",
        help="a picture to ask about, by its path or URL; repeatable",
    )
    template = group.add_mutually_exclusive_group()
    template.add_argument(
        "--raw", action="store_true", help="continue the prompt as plain text, with no template"
    )
    option_flags.add_load_flags(parser, without=["pooling_type"], chat_format=template)
    group.add_argument(
        "--stdin",
        action=BooleanOptionalAction,
        help="read stdin even from a terminal, or never (default: read a pipe or file)",
    )


def _add_reply_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the reply")
    group.add_argument(
        "--stop",
        type=values.stop_string,
        action="append",
        metavar="TEXT",
        help=r"end the reply before this text; repeatable, and \n is a newline",
    )
    for name, option in ReplyOptions.declared().items():
        usual = f" (default: the model's, or {USUAL[name]:g})" if name in USUAL else ""
        if option.help:
            option_flags.add_flag(group, name, replace(option, help=option.help + usual))


def execute(arguments: Namespace) -> None:
    if arguments.image:  # A shell makes `--image *.png` one flag, and then operands.
        arguments.image += filter(pictures.is_picture_file, arguments.prompt)
        arguments.prompt = [word for word in arguments.prompt if word not in arguments.image]
    is_chat = not arguments.prompt and arguments.stdin is None and console.is_terminal(sys.stdin)
    # These come first, since loading may take long.
    check_count(len(arguments.image))
    shown = list(map(pictures.read_picture, arguments.image))
    piped, typed = "" if is_chat else _read_stdin(arguments), " ".join(arguments.prompt)
    if isinstance(piped, Picture):
        shown, piped = [pictures.checked(piped), *shown], ""
    if not (is_chat or shown or piped.strip() or typed.strip()):
        raise InvalidArgumentError(
            "The prompt is empty: give it as an argument or on stdin, or leave it out on a "
            "terminal to chat"
        )
    with closing(Session(arguments, is_chat=is_chat)) as session:
        session.attach(shown)
        if is_chat:
            chat(session, greet=not arguments.quiet)
        else:
            session.ask(typed, after=piped)


def _read_stdin(arguments: Namespace) -> str | Picture:
    reads_stdin = not console.is_terminal(sys.stdin) if arguments.stdin is None else arguments.stdin
    return piped_input.read_piped(is_wait_expected=bool(arguments.stdin)) if reads_stdin else ""
