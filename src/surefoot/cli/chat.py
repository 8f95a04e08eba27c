"""The interactive chat."""

import re
import sys
from argparse import ArgumentTypeError

from surefoot.cli import console, values
from surefoot.cli.chat_settings import SET_HELP, SHOW_HELP, first_word, set_setting, show
from surefoot.cli.display import Display
from surefoot.cli.line_editor import enable_line_editing, read_line, read_rest_of_message
from surefoot.cli.pictures import mentioned_in, read_picture
from surefoot.cli.session import Session
from surefoot.errors import SurefootError
from surefoot.model.requests import Json

_END_OF_INPUT = "Ctrl-Z" if sys.platform == "win32" else "Ctrl-D"
_HELP = f'''\
/help, /?     Show this help
/image FILE   Add a picture to the next message. Dragging one into a message does too
/set          Change the system message, sampling and more
/show         Show the model and its settings
/save NAME    Keep the model, its settings and this conversation under a name
/load NAME    Switch to a model, or to what was saved
/clear        Forget the conversation
/bye, /exit   Leave, as {_END_OF_INPUT} does
"""           Begin and end a message of several lines
\\             At the end of a line, carry on with the next
Ctrl-C        Stop the reply, or discard what is typed'''
_RECALLED = 4  # How many of a saved conversation's last messages are shown.

# A message that starts with a path, such as /etc/hosts, is no command.
_COMMAND = re.compile(r"/[\w?]*(\s|$)")


def chat(session: Session, *, greet: bool) -> None:
    enable_line_editing()
    _recall(session)
    if greet:
        if session.attached:
            console.status(_attached(session))
        is_plain = session.conversation.is_plain_text(session.model)
        purpose = "text to continue" if is_plain else "a message"
        console.status(f"Type {purpose}, /help for help, or /bye to leave.")
    while True:
        try:
            if not _take_turn(session):
                return
        except KeyboardInterrupt:
            _say(f"\nUse {_END_OF_INPUT} or /bye to leave.")
        except (SurefootError, ArgumentTypeError) as error:  # Must not cost the history.
            console.error(error)
            _say("")
        except EOFError:
            _say("")
            return


def _take_turn(session: Session) -> bool:
    """Returns whether the chat goes on."""
    line = read_line(">>> ")
    if _COMMAND.match(line.strip()):
        return _obey(values.text(line.strip()), session)
    message = values.text(read_rest_of_message(line))
    if message.strip():
        attached, turns = session.attached.copy(), session.conversation.turns
        try:
            session.ask(message)
        except KeyboardInterrupt:
            console.status("(stopped)")
        finally:
            if attached and not _has_new_turn(session, turns):
                console.status("The message was not answered, so add its pictures again.")
        _say("")
    return True


def _has_new_turn(session: Session, before: list[Json]) -> bool:
    turns = session.conversation.turns
    return bool(turns) and not (before and turns[-1] is before[-1])


def _attached(session: Session) -> str:
    names = ", ".join(console.printable(picture.name) for picture in session.attached)
    return f"The next message has {console.counted(len(session.attached), 'picture')}: {names}"


def _obey(command: str, session: Session) -> bool:
    match first_word(command):
        case "/bye" | "/exit" | "/quit", "":
            return False
        case "/clear", "":
            session.conversation.turns, session.attached = [], []
            _say("Cleared the conversation.")
        case "/help" | "/?", topic:
            _say({"set": SET_HELP, "show": SHOW_HELP}.get(topic.lstrip("/"), _HELP))
        case "/image", "" if not session.attached:
            _say("Give a path or a URL, as in /image photo.jpg")
        case "/image", name:
            several = mentioned_in(name)  # As dragging several files gives them.
            names = [name] if several.text else several.paths
            session.attach(list(map(read_picture, names)))
            _say(_attached(session))
        case "/set", rest:
            _say(set_setting(session, rest))
        case "/show", rest:
            _say(show(session, rest))
        case ("/save" | "/load") as word, "":
            _say(f"Give a name, as in {word} my-chat")
        case "/save", name:
            session.save(name)
            _say(f"Saved {name}. Carry on with /load {name}, or surefoot run {name}")
            if flags := session.unsaved_flags():
                console.warning(f"These flags are not saved, so give them again: {' '.join(flags)}")
        case "/load", name:
            session.load(name)
            _say(f"Loaded {console.printable(session.entry.name)}.")
            _recall(session)
        case _:
            _say(f"Unknown command {console.printable(command)}")
            _say('Type /help for help. To send it as a message, put it between """ and """.')
    return True


def _recall(session: Session) -> None:
    turns = session.conversation.turns
    if earlier := turns[:-_RECALLED]:
        console.status(f"({console.counted(len(earlier), 'earlier message')})")
    for turn in turns[-_RECALLED:]:
        display = Display(sys.stderr, wraps=session.conversation.wraps, is_aside=True)
        marks = "> " * (turn["role"] == "user") + "[picture] " * len(turn.get("images") or ())
        display.write(f"{marks}{turn.get('content', '')}")
        display.end()
        _say("")


def _say(text: str) -> None:
    print(console.without_controls(text), file=sys.stderr, flush=True)
