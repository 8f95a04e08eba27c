"""Granite 3 and 4. The latter calls tools as Qwen 2.5 does.

The sentences of the system message are those that the models were trained on.
"""

from collections.abc import Iterator
from datetime import date

from surefoot.chat.messages import paragraphs
from surefoot.chat.templates.families import qwen
from surefoot.chat.templates.families.base import Chat, FamilyFormat, as_json, with_results_grouped
from surefoot.chat.templates.formatters import refuse_template_features

_HAS_TOOLS = "You are a helpful assistant with access to the following tools."
_UNKNOWN_TOOL = (
    "If a tool does not exist in the provided list of tools, notify the user that you do not have "
    "the ability to fulfill the request."
)


class _Granite(FamilyFormat):
    header, turn_end, gap = "<|start_of_role|>{}<|end_of_role|>", "<|end_of_text|>", "\n"


class Granite3(_Granite):
    def history(self, chat: Chat) -> Iterator[str]:
        refuse_template_features(chat.variables, "thinking")
        yield self.turn("system", _introduction(chat) if chat.system is None else chat.system)
        if chat.tools:
            yield self.turn("available_tools", as_json(chat.tools, indent=4))
        for message in chat.turns:
            yield self.turn(message["role"], message["content"])


class Granite4(_Granite):
    def history(self, chat: Chat) -> Iterator[str]:
        opening = [] if chat.system is None else [chat.system]
        if system := "\n\n".join([*opening, _tools(chat)] if chat.tools else opening):
            yield self.turn("system", system)
        for _, group in with_results_grouped(chat.turns):
            if (first := group[0])["role"] == "tool":
                results = ("\n" + qwen.tagged("tool_response", each["content"]) for each in group)
                yield self.turn("user", "".join(results))
            else:
                yield self.turn(first["role"], qwen.with_json_calls(first["content"], first))


def _introduction(chat: Chat) -> str:
    task = "You are a helpful AI assistant."
    if chat.tools:
        task = (
            f"{_HAS_TOOLS} When a tool is required to answer the user's query, respond only with "
            f"<|tool_call|> followed by a JSON list of tools used. {_UNKNOWN_TOOL}"
        )
    return (
        f"Knowledge Cutoff Date: April 2024. Today's Date: {date.today():%B %d, %Y}. "
        f"You are Granite, developed by IBM. {task}"
    )


def _tools(chat: Chat) -> str:
    return paragraphs(
        f"{_HAS_TOOLS} You may call one or more tools to assist with the user query.",
        f"{qwen.SIGNATURES}\n{qwen.tool_list(chat)}",
        f"For each tool call, {qwen.JSON_CALL_EXAMPLE}. {_UNKNOWN_TOOL}",
    )
