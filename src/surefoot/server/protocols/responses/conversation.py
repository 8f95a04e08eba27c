"""From items to a chat's messages, in the same order."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from surefoot.chat.messages import paragraphs
from surefoot.server.pictures import picture_part
from surefoot.server.protocols.bodies import Json, as_parts
from surefoot.server.protocols.responses.items import (
    BuiltIn,
    CustomCall,
    Drawing,
    FunctionCall,
    Image,
    Item,
    Message,
    MoreTools,
    Result,
    Screenshot,
    Thought,
)
from surefoot.server.protocols.responses.toolbox import SEARCH, Address, Toolbox
from surefoot.server.refusals import RefusalError

# Of a call that OpenAI ran itself, the fields that say how it went.
_OUTCOME_FIELDS = ("status", "results", "output", "outputs", "error")


def messages_of(items: Iterable[Item], toolbox: Toolbox) -> list[Json]:
    conversation = _Conversation(toolbox)
    for item in items:
        conversation.add(item)
    conversation.end_turn()
    return conversation.messages


def is_cut_off(items: Sequence[Item]) -> bool:
    """Whether they end in the assistant's text, which the reply is to go on with."""
    last = items[-1] if items else None
    return isinstance(last, Message) and last.role == "assistant" and last.status != "completed"


@dataclass
class _Turn:
    """The assistant's items in a row, which a chat has as one message."""

    thoughts: list[str] = field(default_factory=list)
    text: list[str | Image] = field(default_factory=list)
    is_cut_off: bool = False
    calls: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)  # Of the calls that OpenAI ran.


class _Conversation:
    def __init__(self, toolbox: Toolbox) -> None:
        self.messages: list[Json] = []
        self._toolbox = toolbox
        self._turn = _Turn()
        self._called: dict[str, str] = {}  # The tool of each call.

    def add(self, item: Item) -> None:
        if isinstance(item, Message) and item.role != "assistant":
            self.end_turn()
            self.messages.append({"role": item.role, "content": _content(item.content)})
        elif isinstance(item, Message | Thought):
            self._add_words(item)
        elif isinstance(item, FunctionCall):
            address = Address(item.name, item.namespace)
            self._add_call(item.call_id, address, "function", arguments=item.arguments)
        elif isinstance(item, CustomCall):
            address = Address(item.name, item.namespace)
            self._add_call(item.call_id, address, "custom", input=item.input)
        elif isinstance(item, Result):
            name = item.name and self._toolbox.name_of(Address(item.name, item.namespace))
            self._add_result(item.call_id, _content(item.output), name)
        elif isinstance(item, Screenshot):
            self._add_result(item.call_id or item.id, _content([item.output]))
        elif isinstance(item, BuiltIn):
            self._add_built_in(item)
        elif item.type == "tool_search_output" and item.call_id:
            self._add_result(item.call_id, self._findings(item))

    def end_turn(self) -> None:
        turn, self._turn = self._turn, _Turn()
        if turn.text or turn.calls or turn.thoughts:
            more = {"reasoning_content": paragraphs(*turn.thoughts), "tool_calls": turn.calls}
            message: Json = {"role": "assistant", "content": _content(_joined(turn.text, "".join))}
            self.messages.append(message | {name: each for name, each in more.items() if each})
            self.messages += turn.results

    def _add_words(self, item: Message | Thought) -> None:
        if len(self._turn.calls) == len(self._turn.results) > 0:
            self.end_turn()  # These words answer the results.
        turn = self._turn
        if isinstance(item, Thought):
            turn.thoughts += filter(None, item.content if any(item.content) else item.summary)
            return
        parts = _joined(item.content, lambda texts: paragraphs(*texts)) or [""]
        is_new_paragraph = parts[0] and turn.text and turn.text[-1] and not turn.is_cut_off
        turn.text += ["\n\n", *parts] if is_new_paragraph else parts
        turn.is_cut_off = is_cut_off([item])

    def _add_call(self, id: str, address: Address, kind: str, **given: str) -> None:
        name = self._called[id] = self._toolbox.name_of(address)
        self._turn.calls.append({"id": id, "type": kind, kind: {"name": name, **given}})

    def _add_result(self, id: str | None, content: object, name: str | None = None) -> None:
        if id and id not in self._called:
            raise RefusalError(
                400,
                f"No tool call was found for the output with call_id {id}: send the call before "
                "it, or previous_response_id",
                param="input",
            )
        self.end_turn()
        self.messages.append(_result(id, self._called[id] if id else name, content))

    def _add_built_in(self, item: BuiltIn) -> None:
        """It is shown as a function's call or result, with its fields as JSON."""
        fields = item.model_dump(exclude={"type", "id", "call_id"}, exclude_none=True)
        if item.type.endswith("_output"):
            self._add_result(item.call_id or item.id, _json(fields))
        elif item.type.endswith("_call"):
            id, name = item.call_id or item.id, item.type.removesuffix("_call")
            id = id or f"call_{len(self._called)}"
            outcome = {key: fields.pop(key) for key in _OUTCOME_FIELDS if key in fields}
            drawn = fields.pop("result", None) if isinstance(item, Drawing) else None
            address = SEARCH if name == SEARCH.name else Address(name)
            arguments = fields.get("arguments") if address == SEARCH else fields
            self._add_call(id, address, "function", arguments=_json(arguments or {}))
            if drawn or not item.call_id:  # No other item will answer it.
                content = [picture_part(drawn)] if drawn else _json(outcome)
                self._turn.results.append(_result(id, self._called[id], content))

    def _findings(self, item: MoreTools) -> str:
        """Their definitions are among the request's tools."""
        return _json({"tools": self._toolbox.names_of(item.tools)})


def _result(id: str | None, name: str | None, content: object) -> Json:
    return {"role": "tool", "tool_call_id": id, "name": name, "content": content}


def _content(parts: Sequence[str | Image]) -> str | list[Json]:
    given = [each if isinstance(each, str) else picture_part(each.image_url) for each in parts]
    only = given[0] if given else ""
    return only if len(given) < 2 and isinstance(only, str) else as_parts(given)


def _joined(
    parts: Iterable[str | Image], join: Callable[[Iterable[str]], str]
) -> list[str | Image]:
    """Neighbouring texts become one."""
    joined: list[str | Image] = []
    for are_texts, run in groupby(parts, lambda part: isinstance(part, str)):
        found = list(run)
        joined += [join(map(str, found))] if are_texts else found
    return joined


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
