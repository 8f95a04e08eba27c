"""From the words of a command line to a command and its arguments."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from surefoot.cli.commands import COMMANDS
from surefoot.cli.option_flags import with_values_attached
from surefoot.util.version import VERSION

_EPILOG = """\
example:
  surefoot run HuggingFaceTB/SmolLM2-360M-Instruct "Why is the sky blue?"

`surefoot COMMAND --help` describes each command."""

# No real argument can hold a NUL, so it can hide the leading dash of a word after `--`.
_LITERAL = "\0"
_FLAG = re.compile(r"^--[\w-]+(?=\Z|=)")


class UsageError(Exception):
    """The command line is wrong."""


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    def _format_action_invocation(self, action: argparse.Action) -> str:
        """Names a flag's value once, not after each of its aliases."""
        if not action.option_strings or action.nargs == 0:
            return super()._format_action_invocation(action)
        return f"{', '.join(action.option_strings)} {action.metavar}"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, formatter_class=_HelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        message = message.replace(_LITERAL, "").replace(repr(_LITERAL)[1:-1], "")
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    """The result's `execute` is the command's function."""
    parser = _Parser(prog="surefoot", description="Run GGUF language models.", epilog=_EPILOG)
    parser.add_argument("-V", "--version", action="version", version=f"surefoot {VERSION}")
    words = ["list", *words[1:]] if words[:1] == ["ls"] else words  # As Ollama has it.
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(
            name,
            prog=f"surefoot {name}",
            usage=f"%(prog)s [options] {module.OPERANDS}",
            help=module.SUMMARY,
            description=module.__doc__,
        )
        if words and words[0] == name:
            module.add_arguments(command)
            command.set_defaults(execute=module.execute)
            return _parse_intermixed(command, list(words[1:]), "PROMPT" in module.OPERANDS)
    return parser.parse_args(words or ["--help"])


def _parse_intermixed(
    command: argparse.ArgumentParser, words: list[str], has_prompt: bool
) -> argparse.Namespace:
    """argparse mixes flags and operands only without subparsers, and may then lose `--`."""
    if "--" in words:
        at = words.index("--")
        words = words[:at] + [_LITERAL + word for word in words[at + 1 :]]
    # llama-cpp-python's flags have underscores.
    words = [_FLAG.sub(lambda flag: flag[0].replace("_", "-"), word) for word in words]
    arguments = command.parse_intermixed_args(with_values_attached(words, has_prompt=has_prompt))
    given = vars(arguments).items()  # An action's own notes begin with an underscore.
    return argparse.Namespace(**{name: _plain(value) for name, value in given if name[0] != "_"})


def _plain(value: object) -> object:
    if isinstance(value, list):
        return [_plain(element) for element in value]
    return value.removeprefix(_LITERAL) if isinstance(value, str) else value
