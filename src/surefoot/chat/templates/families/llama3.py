"""Llama 3. From 3.1 on it has a date, and tools, in the sentences that it was trained on."""

from collections.abc import Iterator
from typing import ClassVar

from surefoot.chat.messages import Message
from surefoot.chat.templates.families.base import Chat, FamilyFormat, as_json, functions_called

_HOW_TO_CALL = (
    "Given the following functions, please respond with a JSON for a function call with its "
    "proper arguments that best answers the given prompt.\n\nRespond in the format "
    '{"name": function name, "parameters": dictionary of argument name and its value}.'
    "Do not use variables."
)


class Llama30(FamilyFormat):
    roles: ClassVar[tuple[str, ...]] = ("system", "user", "assistant")
    header, turn_end = "<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>"

    def history(self, chat: Chat) -> Iterator[str]:
        yield self.bos
        for message in chat.messages:
            yield self.turn(message["role"], message["content"].strip())


class Llama31(Llama30):
    roles = (*Llama30.roles, "tool", "ipython")

    def history(self, chat: Chat) -> Iterator[str]:
        today = chat.variables.get("date_string", "26 Jul 2024")
        facts = ["Environment: ipython"] if chat.tools else []
        facts += "Cutting Knowledge Date: December 2023", f"Today Date: {today}"
        yield self.bos
        yield self.turn("system", "\n".join(facts) + "\n\n" + (chat.system or "").strip())
        turns = chat.turns
        if chat.tools:  # They open the first question.
            has_question = bool(turns) and turns[0]["role"] == "user"
            question = turns[0]["content"].strip() if has_question else ""
            listing = (as_json(tool, indent=4) for tool in chat.tools)
            yield self.turn("user", "\n\n".join([_HOW_TO_CALL, *listing, question]))
            turns = turns[has_question:]
        for message in turns:
            yield from self._turns_of(message)

    def _turns_of(self, message: Message) -> Iterator[str]:
        if functions := functions_called(message):
            for function in functions:
                call = {"name": function["name"], "parameters": function["arguments"]}
                yield self.turn("assistant", as_json(call))
        elif message["role"] in ("tool", "ipython"):
            yield self.turn("ipython", as_json(message["content"]))
        else:
            yield self.turn(message["role"], message["content"].strip())
