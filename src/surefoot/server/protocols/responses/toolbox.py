"""A request's tools, as the one flat list that a model knows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from surefoot.chat.messages import paragraphs
from surefoot.server.protocols.bodies import Json
from surefoot.server.protocols.responses.tool_bodies import (
    CustomTool,
    FunctionTool,
    InputGrammar,
    Namespace,
    Tool,
    ToolSearch,
    is_hosted,
)
from surefoot.server.refusals import RefusalError

# Not a dot, which some models' syntaxes of calls do not allow in a name.
_JOINT = "__"


class Address(NamedTuple):
    """What the client calls a tool."""

    name: str
    namespace: str | None = None


SEARCH = Address("tool_search", "")  # No request can give a namespace this name.


class Toolbox:
    def __init__(self, tools: Sequence[Tool], later_tools: Iterable[Tool] = ()) -> None:
        """`later_tools` come from the conversation, and may define a tool again."""
        self._names: dict[Address, str] = {}
        self._addresses: dict[str, Address] = {}
        self._clashes: Counter[str] = Counter()
        counts = Counter(address for address, _ in _members(tools))
        if twice := next((address for address, count in counts.items() if count > 1), None):
            raise RefusalError(400, f"Two tools are named {twice.name!r}", param="tools")
        every_tool = [*tools, *later_tools]
        self._tools = dict(_members(every_tool))
        for address in sorted(self._tools, key=lambda each: each.namespace is not None):
            self.name_of(address)  # Tools in no namespace come first, and so keep their names.
        self._notes = {
            each.name: each.description for each in every_tool if isinstance(each, Namespace)
        }

    def name_of(self, address: Address) -> str:
        """No two addresses get one name, even those of a history's tools that have gone."""
        if address not in self._names:
            name = plain = _JOINT.join(filter(None, [address.namespace, address.name]))
            while name in self._addresses:
                self._clashes[plain] += 1
                name = f"{plain}_{self._clashes[plain] + 1}"
            self._names[address], self._addresses[name] = name, address
        return self._names[address]

    def names_of(self, tools: Iterable[Tool]) -> list[str]:
        return [self.name_of(address) for address, _ in _members(tools)]

    def address_of(self, name: str) -> Address:
        return self._addresses[name]

    def definitions(self) -> list[Json]:
        """A namespace's description may be long, so only its first tool carries it."""
        notes, definitions = dict(self._notes), []
        for address, tool in self._tools.items():
            note = notes.pop(address.namespace or "", "")
            preface = note and f"About the tools named {address.namespace}{_JOINT}*: {note}"
            description = paragraphs(preface, tool.description or "")
            definitions.append(_definition(tool, self.name_of(address), description))
        return definitions

    def choice(self, given: str | Json) -> str | Json | None:
        """`tool_choice` in Chat Completions' shape."""
        if isinstance(given, str):
            return self._among(list(self._tools), given)
        if given.get("type") != "allowed_tools":
            if is_hosted(given) and not self._is_search(given):
                raise _bad_choice(f"the server cannot run a tool of type {given.get('type')}")
            found = self._found([given])
            return self._mention(found[0]) if len(found) == 1 else self._among(found, "required")
        mode, allowed = given.get("mode", "auto"), given.get("tools")
        if mode not in ("auto", "required") or not _is_objects(allowed):
            raise _bad_choice("allowed_tools needs a list of tools, and the mode auto or required")
        return self._among(self._found(given["tools"]), mode)

    def _among(self, allowed: list[Address], mode: str) -> str | Json | None:
        if not allowed and mode == "required":
            raise _bad_choice("a call is required, but there is no tool that the server can offer")
        if not allowed:
            return "none" if self._tools else None
        if len(allowed) == len(self._tools):
            return mode
        tools = list(map(self._mention, allowed))
        return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}

    def _found(self, mentions: list[Json]) -> list[Address]:
        """A tool's namespace may be left out, where no other tool has its name."""
        spellings: dict[tuple[bool, str], list[Address]] = {}
        for address in self._tools:
            keys = [(False, address.name)]
            if address.namespace:
                keys += [(True, address.namespace), (False, f"{address.namespace}.{address.name}")]
            for key in keys:
                spellings.setdefault(key, []).append(address)
        found: dict[Address, None] = {}
        for mention in mentions:
            name, namespace = str(mention.get("name")), mention.get("namespace")
            address = Address(name, str(namespace) if namespace else None)
            if self._is_search(mention):
                found[SEARCH] = None
            elif mention.get("type") == "namespace" and (True, name) in spellings:
                found |= dict.fromkeys(spellings[True, name])
                spellings[True, name] = []  # To name it again costs nothing.
            elif address in self._tools:
                found[address] = None
            elif not namespace and len(alike := spellings.get((False, name), [])) == 1:
                found[alike[0]] = None
            elif not is_hosted(mention):
                raise _bad_choice(
                    f"it names {mention.get('name')!r}, which is not one of the tools"
                )
        return list(found)

    def _is_search(self, mention: Json) -> bool:
        return mention.get("type") == "tool_search" and SEARCH in self._tools

    def _mention(self, address: Address) -> Json:
        kind = "custom" if isinstance(self._tools[address], CustomTool) else "function"
        return {"type": kind, kind: {"name": self.name_of(address)}}


_Callable = FunctionTool | CustomTool | ToolSearch


def _members(tools: Iterable[Tool]) -> Iterator[tuple[Address, _Callable]]:
    for tool in tools:
        if isinstance(tool, Namespace):
            yield from ((Address(each.name, tool.name), each) for each in tool.tools)
        elif isinstance(tool, ToolSearch):
            yield SEARCH, tool
        elif isinstance(tool, FunctionTool | CustomTool):
            yield Address(tool.name), tool


def _definition(tool: _Callable, name: str, description: str) -> Json:
    fields: Json = {"name": name, "description": description}
    if not isinstance(tool, CustomTool):
        parameters = tool.parameters or {"type": "object", "properties": {}}
        return {"type": "function", "function": fields | {"parameters": parameters}}
    if isinstance(tool.format, InputGrammar):
        fields["format"] = {"type": "grammar", "grammar": tool.format.model_dump(exclude={"type"})}
    return {"type": "custom", "custom": {"format": {"type": "text"}} | fields}


def _is_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _bad_choice(fault: str) -> RefusalError:
    return RefusalError(400, f"Bad tool_choice: {fault}", param="tool_choice")
