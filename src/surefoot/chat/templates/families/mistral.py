"""Mistral's formats, numbered as its tokenizers are.

Some models' templates have a default system message that names the model. A vocabulary cannot
tell which, so there is none here.
"""

from collections.abc import Iterator
from typing import ClassVar

from surefoot.chat.messages import Message
from surefoot.chat.templates.families.base import Chat, FamilyFormat, as_json, last_question
from surefoot.errors import ChatTemplateError


class MistralV1(FamilyFormat):
    """Mistral 7B v0.1 and v0.2, and Mixtral 8x7B. The brackets are plain text to them."""

    roles = ("user", "assistant")

    def history(self, chat: Chat) -> Iterator[str]:
        yield self.bos
        for message in chat.messages:  # Tokenizing puts a space after BOS and EOS.
            text = message["content"]
            yield f"[INST] {text} [/INST]" if message["role"] == "user" else f" {text}{self.eos}"


class MistralV3Tekken(FamilyFormat):
    """Mistral Nemo. The system message and the tools move along with the last question."""

    space: ClassVar[str] = ""  # After an opening marker.

    def history(self, chat: Chat) -> Iterator[str]:
        yield self.bos
        system = [each["content"] for each in chat.messages if each["role"] == "system"]
        turns = [each for each in chat.messages if each["role"] != "system"]
        if last_question(turns) < 0 and (system or chat.tools):
            turns.insert(0, {"role": "user", "content": ""})
        question = last_question(turns)
        for at, message in enumerate(turns):
            if at == question:
                yield self.tool_list(chat)
                message = {**message, "content": "\n\n".join([*system, message["content"]])}
            yield self.shown(message)

    def shown(self, message: Message) -> str:
        match message["role"]:
            case "system":
                return self.enclosed("SYSTEM_PROMPT", message["content"])
            case "user":
                return self.enclosed("INST", message["content"])
            case "tool":
                return self.enclosed("TOOL_RESULTS", self.result(message))
        is_calling = "tool_calls" in message
        return (self.calls(message) if is_calling else self.answer(message["content"])) + self.eos

    def enclosed(self, marker: str, text: str) -> str:
        return f"[{marker}]{self.space}{text}[/{marker}]"

    def tool_list(self, chat: Chat) -> str:
        return self.enclosed("AVAILABLE_TOOLS", self.listing(chat)) if chat.tools else ""

    def listing(self, chat: Chat) -> str:
        return f"[{', '.join(_unescaped(tool['function']) for tool in chat.tools)}]"

    def answer(self, text: str) -> str:
        return text

    def calls(self, message: Message) -> str:
        calls = [call["function"] | {"id": _checked_id(call)} for call in message["tool_calls"]]
        return f"[TOOL_CALLS]{self.space}{as_json(calls)}"

    def result(self, message: Message) -> str:
        return f'{{"content": {message["content"]}, "call_id": "{message["tool_call_id"]}"}}'


class MistralV3(MistralV3Tekken):
    """Mistral 7B v0.3 and Mixtral 8x22B, with SentencePiece."""

    space = " "

    def answer(self, text: str) -> str:
        return " " + text.strip()


class MistralV7(MistralV3Tekken):
    """Mistral Small 3 and 3.1, where a system message has a place of its own."""

    def history(self, chat: Chat) -> Iterator[str]:
        yield self.bos
        place = self.place_of_tools(chat)
        yield from map(self.shown, chat.messages[:place])
        yield self.tool_list(chat)
        yield from map(self.shown, chat.messages[place:])

    def place_of_tools(self, chat: Chat) -> int:
        return max(last_question(chat.messages), 0)

    def listing(self, chat: Chat) -> str:
        return as_json(chat.tools)

    def result(self, message: Message) -> str:
        return f"{message['tool_call_id']}[TOOL_CONTENT]{message['content']}"


class MistralV11(MistralV7):
    """Mistral Small 3.2."""

    def calls(self, message: Message) -> str:
        return "".join(
            _call(call, f"[CALL_ID]{_checked_id(call)}") for call in message["tool_calls"]
        )


class MistralV13(MistralV7):
    """Ministral 3, Magistral and Devstral 2, where only their order ties results to calls."""

    thought_end = "[/THINK]"

    def place_of_tools(self, chat: Chat) -> int:
        return 0 if chat.system is None else 1

    def calls(self, message: Message) -> str:
        return str(message["content"]) + "".join(_call(call, "") for call in message["tool_calls"])

    def result(self, message: Message) -> str:
        return str(message["content"])


def _call(call: Message, identity: str) -> str:
    function = call["function"]
    return f"[TOOL_CALLS]{function['name']}{identity}[ARGS]{as_json(function['arguments'])}"


def _unescaped(function: Message) -> str:
    """JSON, but that the name and the description are quoted as they are."""
    members = (
        f'"{key}": ' + (f'"{value}"' if isinstance(value, str) else as_json(value))
        for key, value in function.items()
    )
    return f'{{"type": "function", "function": {{{", ".join(members)}}}}}'


def _checked_id(call: Message) -> str:
    """As the templates insist, since the models know no others."""
    if len(call_id := str(call["id"])) != 9:
        raise ChatTemplateError("This chat format needs ids of nine letters and digits")
    return call_id
