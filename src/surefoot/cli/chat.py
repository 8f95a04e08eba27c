"""The interactive chat."""

import re
import sys
from argparse import ArgumentTypeError

from surefoot.cli import console, values
from surefoot.cli.conversation import Conversation
from surefoot.cli.line_editor import enable_line_editing, read_line, read_rest_of_message
from surefoot.errors import SurefootError

_END_OF_INPUT = "Ctrl-Z" if sys.platform == "win32" else "Ctrl-D"
_HELP = f'''\
/help, /?     Show this help
/clear        Forget the conversation
/bye, /exit   Leave, as {_END_OF_INPUT} does
"""           Begin and end a message of several lines
\\             At the end of a line, carry on with the next
Ctrl-C        Stop the reply, or discard what is typed'''

# A message that starts with a path, such as /etc/hosts, is no command.
_COMMAND = re.compile(r"/[\w?]*(\s|$)")


def chat(conversation: Conversation, *, greet: bool) -> None:
    enable_line_editing()
    if greet:
        purpose = "text to continue" if conversation.is_plain_text else "a message"
        console.status(f"Type {purpose}, /help for help, or /bye to leave.")
    while True:
        try:
            if not _take_turn(conversation):
                return
        except KeyboardInterrupt:
            _say(f"\nUse {_END_OF_INPUT} or /bye to leave.")
        except (SurefootError, ArgumentTypeError) as error:  # Must not cost the history.
            console.error(error)
            _say("")
        except EOFError:
            _say("")
            return


def _take_turn(conversation: Conversation) -> bool:
    """Returns whether the chat goes on."""
    line = read_line(">>> ")
    if _COMMAND.match(line.strip()):
        return _obey(line.strip(), conversation)
    message = values.text(read_rest_of_message(line))
    if message.strip():
        try:
            conversation.answer(message)
        except KeyboardInterrupt:
            console.status("(stopped)")
        _say("")
    return True


def _obey(command: str, conversation: Conversation) -> bool:
    match command.lower():
        case "/bye" | "/exit" | "/quit":
            return False
        case "/clear":
            conversation.clear()
            _say("Cleared the conversation.")
        case "/help" | "/?":
            _say(_HELP)
        case _:
            _say(f"Unknown command {console.printable(command)}")
            _say('Type /help for help. To send it as a message, put it between """ and """.')
    return True


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
