"""The tools that Anthropic's models know by name, and that a request gives no schema for."""

from surefoot.server.protocols.bodies import Json

# Anthropic's servers run these.
SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search_tool", "advisor")

_TEXT = {"type": "string"}
_LINE = {"type": "integer"}
_RANGE = {"type": "array", "items": _LINE, "minItems": 2, "maxItems": 2}
_EDITS = (
    "view shows a file or a folder, or the lines of view_range. create writes file_text. "
    "str_replace changes old_str, which must occur once, to new_str. insert puts insert_text after "
    "the line insert_line."
)
_EDIT_COMMANDS = ["view", "create", "str_replace", "insert"]
_EDIT_ARGUMENTS = {
    "path": _TEXT,
    "view_range": _RANGE,
    "file_text": _TEXT,
    "old_str": _TEXT,
    "new_str": _TEXT,
    "insert_line": _LINE,
    "insert_text": _TEXT,
}


def _function(description: str, properties: Json, *required: str) -> Json:
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"description": description, "parameters": schema}


def _commands(*names: str) -> Json:
    return {"command": {"type": "string", "enum": list(names)}}


# The client runs these, so a model needs only to be told their arguments.
CLIENT_TOOLS = {
    "bash": _function(
        "Runs a command in a shell that keeps its state. restart starts a new shell instead.",
        {"command": _TEXT, "restart": {"type": "boolean"}},
    ),
    "text_editor": _function(
        f"Reads and edits the text file at path. {_EDITS}",
        _commands(*_EDIT_COMMANDS) | _EDIT_ARGUMENTS,
        "command",
        "path",
    ),
    "memory": _function(
        f"Keeps notes between conversations, in files whose path is under /memories. {_EDITS} "
        "delete removes a path, and rename moves old_path to new_path.",
        _commands(*_EDIT_COMMANDS, "delete", "rename")
        | _EDIT_ARGUMENTS
        | {"old_path": _TEXT, "new_path": _TEXT},
        "command",
    ),
}
