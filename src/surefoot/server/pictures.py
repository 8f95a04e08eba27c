"""Where a task holds its pictures. The server passes them on as text, and a worker reads them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from surefoot.model.requests import ChatRequest, CompletionRequest
from surefoot.server.tasks import CountPrompt, RenderPrompt, Task

ONLY_INLINE = "the server opens no URL, path or file id"


class Place(NamedTuple):
    """`holder[key]` is what the client sent for a picture."""

    holder: Any
    key: str | int

    @property
    def source(self) -> Any:
        return self.holder.get(self.key) if isinstance(self.key, str) else self.holder[self.key]


def picture_part(source: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": source}


def is_picture(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "image_url"


def parts_of(content: object) -> list[Any]:
    """A lone picture needs no list around it."""
    if isinstance(content, list):
        return content
    return [content if is_picture(content) else {"type": "text", "text": content or ""}]


def chat_of(task: Task) -> ChatRequest | None:
    request = task.request if isinstance(task, CountPrompt | RenderPrompt) else task
    return request if isinstance(request, ChatRequest) else None


def places_in(task: Task) -> Iterator[Place]:
    """In the order in which errors count them. Nothing has checked the messages yet."""
    if isinstance(task, CompletionRequest):
        yield from (Place(task.pictures, at) for at in range(len(task.pictures)))
    for message in chat.messages if (chat := chat_of(task)) else ():
        if isinstance(images := message.get("images"), list):
            yield from (Place(images, at) for at in range(len(images)))
        for part in filter(is_picture, parts_of(message.get("content"))):
            is_nested = isinstance(inner := part.get("image_url"), dict)
            yield Place(inner, "url") if is_nested else Place(part, "image_url")


def picture_bytes(task: Task) -> int:
    return sum(len(each.source) for each in places_in(task) if isinstance(each.source, str))
