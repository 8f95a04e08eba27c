"""The chat's /set and /show."""

import json
import shlex
from argparse import ArgumentTypeError
from typing import Any

from surefoot.chat.templates.formats import chat_templates
from surefoot.cli import console, values
from surefoot.cli.line_editor import keep_history, read_rest_of_message
from surefoot.cli.session import Session
from surefoot.errors import InvalidArgumentError
from surefoot.model.options.load import LoadOptions
from surefoot.model.options.parameters import OUR_NAMES, as_parameters, own_options
from surefoot.model.options.reply import ReplyOptions
from surefoot.store import catalog
from surefoot.store.catalog.details import read_details
from surefoot.store.entry import Modelfile
from surefoot.store.names import suggestion
from surefoot.store.projectors.projector import Blind, own_file

SET_HELP = """\
/set parameter NAME VALUE   Change how replies are sampled. Without NAME, list the names
/set system TEXT            Replace the system message
/set think, nothink         Let a model that can reason do so, or not. LEVEL may follow think
/set format json, noformat  Hold replies to JSON, or not
/set wordwrap, nowordwrap   Break lines between words, or leave them to the terminal
/set verbose, quiet         Show each reply's speed, or not
/set history, nohistory     Let the up arrow recall what is typed from now on, or not"""

SHOW_HELP = """\
/show info         The model, and where it runs
/show parameters   Those that the model or you have set
/show system       The system message
/show template     The chat template
/show license      The model's licence
/show modelfile    All that /save would keep"""

# A Modelfile cannot hold the others.
_SAMPLING = [name for name in ReplyOptions.declared() if name not in ("min_tokens", "ignore_eos")]
_MODELFILE_NAMES = {ours: theirs for theirs, ours in OUR_NAMES.items()}
_NAMES = [*(_MODELFILE_NAMES.get(name, name) for name in _SAMPLING), "num_ctx"]
_EFFORTS = ("low", "medium", "high")


def set_setting(session: Session, text: str) -> str:
    """Gives what to tell the user."""
    conversation = session.conversation
    what, rest = first_word(text)
    match what, rest.lower():
        case "parameter", _:
            return _set_parameter(session, *first_word(rest))
        case "system", given if given:
            conversation.system = values.text(read_rest_of_message(rest))
            return "Set the system message."
        case ("think", "" | "true") | ("nothink", "") | ("think", "false"):
            thinks = what == "think" and rest.lower() != "false"
            conversation.template_kwargs = {"enable_thinking": thinks}
        case "think", effort if effort in _EFFORTS:
            conversation.template_kwargs = {"enable_thinking": True, "reasoning_effort": effort}
        case ("format", "json") | ("noformat", ""):
            conversation.response_format = {"type": "json_object"} if rest else None
        case "wordwrap" | "nowordwrap", "":
            conversation.wraps = what == "wordwrap"
        case "verbose" | "quiet", "":
            conversation.show_speed = what == "verbose"
        case "history" | "nohistory", "":
            keep_history(what == "history")
        case _:
            return _unknown(f"/set {text}", SET_HELP) if text else SET_HELP
    return f"Set {text.lower()}."


def _set_parameter(session: Session, name: str, text: str) -> str:
    listing = f"The parameters are {', '.join(_NAMES)}."
    if not name:
        return listing
    ours = OUR_NAMES.get(name, name)
    if ours not in (*_SAMPLING, "num_ctx"):
        near = suggestion(name, _NAMES)
        raise InvalidArgumentError(f"{name} cannot be set{near or '.'} {listing}")
    try:
        value = _read(ours, text)
    except (ArgumentTypeError, ValueError) as error:
        raise InvalidArgumentError(f"{name} was not set: {error}") from None
    if ours == "num_ctx":
        session.resize(value)
        return f"Loaded it with a context of {session.model.context.context_length} tokens."
    parameter = as_parameters(ReplyOptions(**{ours: value}))
    own_options("the chat", Modelfile(parameters=parameter))  # Now, and not at each reply.
    session.conversation.parameters |= parameter
    return f"Set {name} to {json.dumps(value, ensure_ascii=False)}."


def _read(name: str, text: str) -> Any:
    if name == "stop":
        words = shlex.shlex(text, posix=True)
        words.whitespace_split, words.escape, words.commenters = True, "", ""
        return list(map(values.stop_string, list(words) or [""]))
    declared = (
        LoadOptions.declared()["n_ctx"] if name == "num_ctx" else ReplyOptions.declared()[name]
    )
    return values.of(declared.kind)(text)


def show(session: Session, what: str) -> str:
    modelfile = session.modelfile()
    match what.lower():
        case "info":
            return _info(session)
        case "parameters":
            rows: list[tuple[str, ...]] = [
                (name, json.dumps(value, ensure_ascii=False))
                for name, value in modelfile.parameters.items()
            ]
            return console.table(rows) or "No parameter is set, so the model's defaults apply."
        case "system":
            return modelfile.system or "There is no system message."
        case "template":
            return _template(session)
        case "license" | "licence":
            named = session.model.metadata.get("general.license")
            return "\n\n".join(modelfile.licenses) or named or "The model names no licence."
        case "modelfile":
            adapters = tuple(map(str, session.adapters()))
            path = session.entry.path.absolute()
            projector = own_file(session.projector(), path)
            recipe = catalog.Recipe(str(path), modelfile, adapters, projector=projector)
            return catalog.print_modelfile(recipe).rstrip("\n")
    return _unknown(f"/show {what}", SHOW_HELP) if what else SHOW_HELP


def _info(session: Session) -> str:
    model, summary = session.model, read_details(session.entry.path).summary
    sight = session.projector()
    rows: list[tuple[str, ...]] = [
        ("Model", session.entry.name),
        ("File", str(model.path)),
        ("Architecture", summary.architecture or "not given"),
        ("Parameters", f"{summary.parameters:,}"),
        ("Formats", ", ".join(summary.formats)),
        ("Context", f"{model.context.context_length} tokens"),
        ("Sees", "no" if isinstance(sight, Blind) else f"with {sight.name}"),
        *(("Runs on", str(device)) for device in model.placement),
    ]
    if notice := model.context.notice():
        rows.append(("Because", console.with_flags(notice)))
    return console.table(rows)


def _template(session: Session) -> str:
    model = session.model
    if session.conversation.is_plain_text(model):
        return "No template is used: the turns are one running text."
    name = str(model.settings.chat_format)
    return chat_templates(model.metadata).get(name) or f"The built-in format {name}."


def first_word(text: str) -> tuple[str, str]:
    """In lower case, and then the rest."""
    word, rest, *_ = [*text.split(maxsplit=1), "", ""]
    return word.lower(), rest


def _unknown(command: str, help: str) -> str:
    return f"Unknown command {console.printable(command)}\n{help}"
