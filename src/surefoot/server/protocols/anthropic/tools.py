"""From Anthropic's tools to the core's."""

import json
import re
from collections.abc import Iterator

from surefoot.chat.messages import paragraphs
from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.server.protocols.anthropic import bodies
from surefoot.server.protocols.anthropic.built_in_tools import CLIENT_TOOLS, SERVER_TOOLS
from surefoot.server.protocols.bodies import Json

_DATE = re.compile(r"_\d{8}$")


def omitted_tools(body: bodies.MessagesBody) -> list[str]:
    """The kinds of server tool that the request has."""
    return sorted({kind for tool in body.tools if (kind := _server_kind(tool))})


def tools_of(body: bodies.MessagesBody) -> list[Json]:
    """A deferred tool is shown once the conversation has loaded it, or if nothing could."""
    own = [tool for tool in body.tools if not _server_kind(tool)]
    has_search = "tool_search_tool" not in omitted_tools(body)
    has_search &= not all(tool.defer_loading for tool in own)
    is_loaded = dict(_changes(body))
    return [
        {"type": "function", "function": _function(tool)}
        for tool in own
        if is_loaded.get(tool.name, not (tool.defer_loading and has_search))
    ]


def tool_choice_of(body: bodies.MessagesBody) -> str | Json:
    choice = body.tool_choice
    wanted = [tool for tool in body.tools if choice.type == "any" or tool.name == choice.name]
    if choice.type in ("any", "tool") and wanted and all(map(_server_kind, wanted)):
        raise UnsupportedFeatureError(
            f"tool_choice requires {wanted[0].name}, which only Anthropic's servers run: give the "
            "model a tool of your own for it"
        )
    if choice.type == "tool":
        return {"type": "function", "function": {"name": choice.name}}
    return "required" if choice.type == "any" else choice.type


def _server_kind(tool: bodies.Tool) -> str | None:
    return next((kind for kind in SERVER_TOOLS if tool.type.startswith(kind)), None)


def _changes(body: bodies.MessagesBody) -> Iterator[tuple[str, bool]]:
    """In order, each name that is loaded or removed."""
    for block in (block for message in body.messages for block in message.content):
        for each in block.content if isinstance(block, bodies.ToolResult) else [block]:
            if isinstance(each, bodies.ToolReference):
                yield each.tool_name, True
            elif isinstance(each, bodies.ToolUse):
                yield each.name, True
            elif isinstance(each, bodies.ToolChange):
                yield each.tool.tool_name, each.type == "tool_addition"
    yield body.tool_choice.name, True


def _function(tool: bodies.Tool) -> Json:
    if tool.input_schema is not None:
        function: Json = {"description": tool.description, "parameters": tool.input_schema}
    elif known := CLIENT_TOOLS.get(_DATE.sub("", tool.type)):
        function = known
    elif tool.type == "custom":
        raise InvalidArgumentError(f"The tool {tool.name!r} needs an input_schema")
    else:
        raise UnsupportedFeatureError(
            f"Tools of type {tool.type!r} are not supported: describe it with an input_schema"
        )
    examples = (f"Example: {json.dumps(each, ensure_ascii=False)}" for each in tool.input_examples)
    description = paragraphs(function["description"], *examples)
    return {"name": tool.name, **function, "description": description}
