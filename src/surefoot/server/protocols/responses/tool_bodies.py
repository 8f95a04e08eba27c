"""Tools, as a request defines them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Discriminator, Field, Tag

from surefoot.server.protocols.bodies import Fields, Items, Json, check_size

# Bounded, since a namespace's name is repeated for each of its tools.
Name = Annotated[str, Field(min_length=1, max_length=256)]


class FunctionTool(Fields):
    type: Literal["function"]
    name: Name
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class InputGrammar(Fields):
    type: Literal["grammar"]
    syntax: Literal["lark", "regex"]
    definition: str


class AnyText(Fields):
    type: Literal["text"]


class CustomTool(Fields):
    type: Literal["custom"]
    name: Name
    description: str | None = None
    format: Annotated[InputGrammar | AnyText, Field(discriminator="type")] | None = None


class Namespace(Fields):
    type: Literal["namespace"]
    name: Name
    description: str = ""
    tools: Items[Annotated[FunctionTool | CustomTool, Field(discriminator="type")]]


class ToolSearch(Fields):
    """A function of the client's, whose result is more tools."""

    type: Literal["tool_search"]
    execution: Literal["client"]
    description: str | None = None
    parameters: Json | None = None


class HostedTool(BaseModel):
    """One that only OpenAI can run, or that only its models know how to call."""

    type: str


def is_hosted(tool: Json) -> bool:
    """OpenAI keeps adding such tools. Unlike the client's own, they have no name."""
    if tool.get("type") == "tool_search":
        return tool.get("execution") != "client"
    return "name" not in tool and tool.get("type") not in ("function", "custom", "namespace")


def _kind(tool: Any) -> str | None:
    if not isinstance(tool, dict):
        return getattr(tool, "type", None)
    return "hosted" if is_hosted(tool) else str(tool.get("type"))


Tool = Annotated[
    Annotated[FunctionTool, Tag("function")]
    | Annotated[CustomTool, Tag("custom")]
    | Annotated[Namespace, Tag("namespace")]
    | Annotated[ToolSearch, Tag("tool_search")]
    | Annotated[HostedTool, Tag("hosted")],
    Discriminator(
        _kind,
        custom_error_type="tool_type",
        custom_error_message="a tool's type must be function, custom or namespace",
    ),
]
Tools = Annotated[Items[Tool], BeforeValidator(check_size)]
