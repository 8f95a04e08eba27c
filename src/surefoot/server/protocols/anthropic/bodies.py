"""Anthropic's request bodies. Marks for its cache, such as `cache_control`, are not needed."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from surefoot.server.pictures import ONLY_INLINE
from surefoot.server.protocols.bodies import (
    Bounded,
    Fields,
    Items,
    Json,
    LoadingBody,
    ThinkingFields,
    check_size,
)
from surefoot.server.protocols.continuing import ContinuingFields
from surefoot.server.protocols.other_fields import THINKING_SPELLINGS, misplaced
from surefoot.server.protocols.sampling import Sampled


def _as_blocks(content: Any) -> Any:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


def _as_picture(source: Any) -> Any:
    kind = source.get("type") if isinstance(source, dict) else None
    if kind == "url" and str(source.get("url")).startswith("data:"):
        return source["url"]
    if kind != "base64":
        raise ValueError(
            f'{ONLY_INLINE}: send the picture itself, as {{"type": "base64", "data": ...}}'
        )
    return source.get("data")


def _as_text_source(source: Any) -> Any:
    if isinstance(source, dict) and source.get("type") not in ("text", "content"):
        raise ValueError("PDFs, URLs and files are not supported: send text or images")
    return source


_BY_TYPE = Field(discriminator="type")
_OR_TEXT = BeforeValidator(_as_blocks)


class Text(Fields):
    type: Literal["text"]
    text: str


Texts = Annotated[Items[Text], _OR_TEXT]


class Image(Fields):
    type: Literal["image"]
    source: Annotated[str, BeforeValidator(_as_picture)]


class Source(Fields):
    spellings = {"data": "content"}

    content: Annotated[Items[Annotated[Text | Image, _BY_TYPE]], _OR_TEXT]


class Document(Fields):
    type: Literal["document"]
    source: Annotated[Source, BeforeValidator(_as_text_source)]
    title: str = ""
    context: str = ""


class SearchResult(Fields):
    type: Literal["search_result"]
    source: str
    title: str
    content: Texts


class ToolReference(Fields):
    spellings = {"name": "tool_name"}

    type: Literal["tool_reference"]
    tool_name: str


Readable = Text | Image | Document | SearchResult | ToolReference


class ToolResult(Fields):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[Items[Annotated[Readable, _BY_TYPE]], _OR_TEXT] = []
    is_error: bool = False
    status: Literal["completed", "failed"] = "completed"


class ToolUse(Fields):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json = {}


class Thinking(Fields):
    type: Literal["thinking"]
    thinking: str = ""
    signature: str = ""


class Unreadable(Fields):
    """What Anthropic's own servers did or encrypted, in a conversation that began there."""

    type: Literal[
        "redacted_thinking", "server_tool_use", "web_search_tool_result", "web_fetch_tool_result",
        "code_execution_tool_result", "bash_code_execution_tool_result", "advisor_tool_result",
        "text_editor_code_execution_tool_result", "tool_search_tool_result", "mcp_tool_use",
        "mcp_tool_result",
    ]  # fmt: skip


class UserMessage(Fields):
    role: Literal["user"]
    content: Annotated[Items[Annotated[Readable | ToolResult, _BY_TYPE]], _OR_TEXT]


class AssistantMessage(Fields):
    role: Literal["assistant"]
    content: Annotated[
        Items[Annotated[Text | Image | Thinking | ToolUse | Unreadable, _BY_TYPE]], _OR_TEXT
    ]


class ToolChange(Fields):
    type: Literal["tool_addition", "tool_removal"]
    tool: ToolReference


class SystemMessage(Fields):
    role: Literal["system"]
    content: Annotated[Items[Annotated[Text | ToolChange, _BY_TYPE]], _OR_TEXT] = []
    clear_at: Literal["never", "next_user_message"] = "never"


Message = UserMessage | AssistantMessage | SystemMessage


class Tool(Fields):
    type: str = "custom"
    name: str = ""  # A set of tools has none.
    description: str = ""
    input_schema: Json | None = None
    input_examples: Items[Json] = []
    defer_loading: bool = False


class ToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class OutputConfig(Fields):
    effort: str | None = None
    format: Annotated[Json, Bounded] | None = None


class MessagesBody(LoadingBody, Sampled, ThinkingFields, ContinuingFields):
    spellings = {**Sampled.spellings, **THINKING_SPELLINGS}
    refusals = {
        **Sampled.refusals,
        **misplaced(
            "grammar json_schema response_format logit_bias logprobs functions",
            "use output_config and tools, or the route /v1/chat/completions",
        ),
        **misplaced("mcp_servers container", "run the tools in the client, and list them in tools"),
        **misplaced("compaction", "ask for a summary in a message"),
    }

    messages: Items[Annotated[Message, Field(discriminator="role")]] = Field(min_length=1)
    system: Texts = []
    max_tokens: int | None = Field(None, ge=0)
    tools: Annotated[Items[Tool], BeforeValidator(check_size)] = []
    tool_choice: ToolChoice = ToolChoice()
    output_config: OutputConfig = OutputConfig()
    output_format: Annotated[Json, Bounded] | None = None  # The beta's name for the format.
    stream: bool = False
    thread: Json | None = None

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        thinking = given.get("thinking")
        is_omitted = isinstance(thinking, dict) and thinking.get("display") == "omitted"
        return given | {"include_reasoning": False} if is_omitted else given
