"""The items of a request's input. A response's output is read as these too, when it comes back."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator
from typing_extensions import Self

from surefoot.server.pictures import ONLY_INLINE
from surefoot.server.protocols.bodies import Fields, Items, Json, listed
from surefoot.server.protocols.responses.tool_bodies import Name, Tools
from surefoot.server.protocols.signatures import thought_in

_TEXT_PARTS = ("input_text", "output_text", "text", "summary_text", "reasoning_text", "refusal")


class Image(Fields):
    type: Literal["input_image", "computer_screenshot"]
    image_url: str
    detail: str = "auto"  # It only comes back in lists. The model's settings choose the size.

    @classmethod
    def rearranged(cls, given: Json) -> Json:
        """Some clients nest the URL, as in a chat."""
        source = given.get("image_url")
        if not (source := source.get("url") if isinstance(source, dict) else source):
            raise ValueError(f"{ONLY_INLINE}: send the picture itself, as a data: URL in image_url")
        return given | {"image_url": source}


def _part_text(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if (kind := part.get("type")) not in _TEXT_PARTS:
        raise ValueError(f"a part of type {kind} is not supported: send text or images")
    return part.get("refusal" if kind == "refusal" else "text")


def _read_part(part: Any) -> str | Image:
    if isinstance(part, dict) and part.get("type") == "input_image":
        return Image.model_validate(part)
    if not isinstance(text := _part_text(part), str):
        raise ValueError("a part's text must be a string")
    return text


def _listed_parts(parts: list[str | Image], text: Json) -> list[Json]:
    return [text | {"text": p} if isinstance(p, str) else p.model_dump() for p in parts]


# A text, or a list of parts that each hold one.
_Texts = Annotated[
    Items[Annotated[str, BeforeValidator(_part_text)]],
    BeforeValidator(listed),
]
# The same, with any images among them.
_Parts = Annotated[Items[Annotated[Any, PlainValidator(_read_part)]], BeforeValidator(listed)]


class _Item(Fields):
    id: str | None = None
    status: Literal["in_progress", "completed", "incomplete"] = "completed"

    def listed(self) -> Json:
        """In the one spelling that OpenAI's lists of items have. It reads back as the same."""
        return self.model_dump(exclude_none=True)


class Message(_Item):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: _Parts

    def listed(self) -> Json:
        is_output = self.role == "assistant"
        part = {"type": "output_text", "annotations": []} if is_output else {"type": "input_text"}
        return super().listed() | {"content": _listed_parts(self.content, part)}


class Thought(_Item):
    type: Literal["reasoning"]
    content: _Texts = Field([])
    summary: _Texts = Field([])
    encrypted_content: str = ""

    @model_validator(mode="after")
    def _unpack(self) -> Self:
        if not any(self.content) and (thought := thought_in(self.encrypted_content)):
            self.content = [thought]
        return self

    def listed(self) -> Json:
        return self.model_dump(exclude_none=True, exclude={"encrypted_content"}) | {
            "content": [{"type": "reasoning_text", "text": text} for text in self.content],
            "summary": [{"type": "summary_text", "text": text} for text in self.summary],
        }


class _Call(_Item):
    call_id: str
    name: Name
    namespace: Name | None = None


class FunctionCall(_Call):
    type: Literal["function_call"]
    arguments: str = ""


class CustomCall(_Call):
    type: Literal["custom_tool_call"]
    input: str = ""


class Result(_Item):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str | None = None
    name: Name | None = None
    namespace: Name | None = None
    output: _Parts

    def listed(self) -> Json:
        parts = _listed_parts(self.output, {"type": "input_text"})
        is_text = len(parts) == 1 and isinstance(self.output[0], str)
        return super().listed() | {"output": self.output[0] if is_text else parts}


class MoreTools(_Item):
    """Tools that join those of the request: unasked, or as what a search has found."""

    type: Literal["additional_tools", "tool_search_output"]
    role: str | None = None
    call_id: str | None = None
    execution: str | None = None
    tools: Tools


class BuiltIn(BaseModel):
    """A call to one of OpenAI's own tools, or its result. Each kind has its own fields."""

    model_config = ConfigDict(extra="allow")

    type: str
    id: str | None = None
    call_id: str | None = None

    def listed(self) -> Json:
        return self.model_dump(exclude_none=True)


class Screenshot(BuiltIn):
    output: Image


class Drawing(BuiltIn):
    result: str | None = None  # In base64.


class Reference(Fields):
    id: str


Item = Message | Thought | FunctionCall | CustomCall | Result | MoreTools | BuiltIn

_KINDS: dict[str, type[Item | Reference]] = {
    "message": Message,
    "reasoning": Thought,
    "function_call": FunctionCall,
    "custom_tool_call": CustomCall,
    "function_call_output": Result,
    "custom_tool_call_output": Result,
    "additional_tools": MoreTools,
    "tool_search_output": MoreTools,
    "mcp_list_tools": BuiltIn,
    "computer_call_output": Screenshot,
    "image_generation_call": Drawing,
    "item_reference": Reference,
}


def read_item(given: Any) -> Item | Reference:
    """Raises as pydantic expects."""
    if not isinstance(given, dict):
        raise ValueError("each item must be an object, such as one with a role and content")
    usual = "item_reference" if given.keys() - {"type"} == {"id"} else "message"
    if (name := str(given.get("type") or usual)) in _KINDS:
        return _KINDS[name].model_validate(given)
    if name.endswith(("_call", "_call_output")):
        return BuiltIn.model_validate(given)
    raise ValueError(f"an item of type {name} is not supported: leave it out")
