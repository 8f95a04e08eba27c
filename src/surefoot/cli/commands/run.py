"""Stream a model's reply to stdout. With no prompt, open a chat.

examples:
  surefoot run HuggingFaceTB/SmolLM2-360M-Instruct "Why is the sky blue?"
  surefoot run model.gguf --temp 0 "Summarize this." < notes.txt
  surefoot run model.gguf --system "Answer in French."
"""

import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from surefoot.cli import console, model_options, piped_text, values
from surefoot.errors import InvalidArgumentError
from surefoot.model import completing

SUMMARY = "answer a prompt, or chat"
OPERANDS = "MODEL [PROMPT ...]"

# By the completion's keyword: aliases, kind of value, the library's default, and help.
_SAMPLING = {
    "temperature": (["--temp"], values.non_negative, 0.8, "0 always takes the likeliest token"),
    "top_k": ([], values.whole_number(-1), 40, "keep this many tokens; 0 or -1 keeps all"),
    "top_p": ([], values.probability, 0.95, "keep tokens up to this total probability"),
    "min_p": ([], values.probability, 0.05, "drop tokens below this share of the likeliest"),
    "repeat_penalty": ([], values.positive, 1.0, "above 1 discourages recent tokens"),
    "frequency_penalty": ([], values.number, 0.0, "lower a logit for each recent use"),
    "presence_penalty": ([], values.number, 0.0, "lower a logit once if recently used"),
}


def add_arguments(parser: ArgumentParser) -> None:
    model_options.add_source_arguments(parser)
    parser.add_argument(
        "prompt",
        nargs="*",
        type=values.text,
        default=[],
        metavar="PROMPT",
        help="follows any text piped to stdin",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print where the model runs")
    model_options.add_loading_arguments(parser)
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
    template = group.add_mutually_exclusive_group()
    template.add_argument(
        "--raw", action="store_true", help="continue the prompt as plain text, with no template"
    )
    template.add_argument(
        "--chat-format",
        type=values.name,
        metavar="NAME",
        help="a template other than the model's, such as chatml",
    )
    group.add_argument(
        "--stdin",
        action=BooleanOptionalAction,
        help="read stdin even from a terminal, or never (default: read a pipe or file)",
    )


def _add_reply_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the reply")
    group.add_argument(
        "-n",
        "--max-tokens",
        "--n-predict",
        type=values.token_limit,
        default=-1,
        metavar="N",
        help="the longest reply (default: -1, until the context is full)",
    )
    group.add_argument(
        "--stop",
        type=values.stop_string,
        action="append",
        metavar="TEXT",
        help=r"end the reply before this text; repeatable, and \n is a newline",
    )
    group.add_argument(
        "-s",
        "--seed",
        type=values.whole_number(-1, 2**64 - 1),
        metavar="N",
        help="make replies repeatable (default: -1, random)",
    )
    for name, (aliases, kind, default, purpose) in _SAMPLING.items():
        group.add_argument(
            f"--{name.replace('_', '-')}",
            *aliases,
            type=kind,
            metavar="N",
            help=f"{purpose} (default: the model's, or {default:g})",
        )


def execute(arguments: Namespace) -> None:
    from surefoot.cli.chat import chat
    from surefoot.cli.conversation import Conversation

    is_chat = not arguments.prompt and arguments.stdin is None and console.is_terminal(sys.stdin)
    prompt = None if is_chat else _read_prompt(arguments)  # First, since loading may take long.
    given = vars(arguments)  # The library has the file's own defaults for the others.
    options = {name: given[name] for name in [*_SAMPLING, "stop"] if given[name] is not None}
    options["max_tokens"] = arguments.max_tokens if arguments.max_tokens > 0 else None
    with model_options.load_model(
        arguments, n_ctx=arguments.ctx_size, seed=arguments.seed, chat_format=arguments.chat_format
    ) as llm:
        completing.require_generation(llm)
        if arguments.verbose:
            threads = console.counted(llm.n_threads, "thread")
            console.status(f"Loaded {console.printable(llm.model_path)}\n{llm.placement}")
            console.status(f"{threads}, a context of {llm.n_ctx()} tokens")
        conversation = Conversation(
            llm, options, system=arguments.system, raw=arguments.raw, show_speed=not arguments.quiet
        )
        if prompt is None:
            chat(conversation, greet=not arguments.quiet)
        else:
            conversation.answer(prompt)


def _read_prompt(arguments: Namespace) -> str:
    typed = " ".join(arguments.prompt)
    reads_stdin = not console.is_terminal(sys.stdin) if arguments.stdin is None else arguments.stdin
    piped = piped_text.read_text(is_wait_expected=bool(arguments.stdin)) if reads_stdin else ""
    prompt = "\n\n".join(filter(None, [piped, typed]))
    if not prompt.strip():
        raise InvalidArgumentError(
            "The prompt is empty: give it as an argument or on stdin, or leave it out on a "
            "terminal to chat"
        )
    return prompt
