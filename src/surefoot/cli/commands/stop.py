"""Unload a model from a running server. Replies that are under way end first.

example:
  surefoot stop llama3.2:1b
"""

from argparse import ArgumentParser, Namespace

from surefoot.cli import console
from surefoot.cli.server_client import ServerClient, add_server_arguments

SUMMARY = "unload a model from the server"
OPERANDS = "MODEL ..."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="as `surefoot ps` shows it")
    add_server_arguments(parser)


def execute(arguments: Namespace) -> None:
    server = ServerClient(arguments)
    for name in arguments.models:
        server.ask("/api/generate", {"model": name, "keep_alive": 0, "stream": False})
        print(f"Stopped {console.printable(name)}")
