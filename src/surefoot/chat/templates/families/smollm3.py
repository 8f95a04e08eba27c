"""SmolLM3, whose system turn says whether to reason. Its sentences are those it was trained on."""

from collections.abc import Iterator

from surefoot.chat.messages import paragraphs
from surefoot.chat.templates.families.base import Chat
from surefoot.chat.templates.families.plain import ChatMl

_ON, _OFF = "/think", "/no_think"
_NO_THOUGHT = "<think>\n\n</think>\n"

_IDENTITY = "You are a helpful AI assistant named SmolLM, trained by Hugging Face."
_HOW_TO_THINK = (
    "Your role as an assistant involves thoroughly exploring questions through a systematic "
    "thinking process before providing the final precise and accurate solutions. This requires "
    "engaging in a comprehensive cycle of analysis, summarizing, exploration, reassessment, "
    "reflection, backtracking, and iteration to develop well-considered thinking process. Please "
    "structure your response into two main sections: Thought and Solution using the specified "
    "format: <think> Thought section </think> Solution section. In the Thought section, detail "
    "your reasoning process in steps. Each step should include detailed considerations such as "
    "analysing questions, summarizing relevant findings, brainstorming new ideas, verifying the "
    "accuracy of the current steps, refining any errors, and revisiting previous steps. In the "
    "Solution section, based on various attempts, explorations, and reflections from the Thought "
    "section, systematically present the final solution that you deem correct. The Solution "
    "section should be logical, accurate, and concise and detail necessary steps needed to reach "
    "the conclusion."
)


class SmolLm3(ChatMl):
    thought_end = "</think>"

    def history(self, chat: Chat) -> Iterator[str]:
        thinks = _thinks(chat)
        instructions = (chat.system or "").replace(_OFF, "").replace(_ON, "").rstrip()
        system = paragraphs(
            "## Metadata",
            f"Knowledge Cutoff Date: June 2025\nReasoning Mode: {_ON if thinks else _OFF}",
            "## Custom Instructions",
            instructions or (f"{_IDENTITY} {_HOW_TO_THINK}" if thinks else _IDENTITY),
        )
        yield self.turn("system", system + "\n\n")
        for message in chat.turns:
            role, text = message["role"], message["content"]
            if role == "assistant":
                text = ("" if thinks else _NO_THOUGHT) + text.lstrip("\n")
            yield self.turn(role, text)

    def reply_start(self, chat: Chat) -> str:
        return super().reply_start(chat) + ("" if _thinks(chat) else _NO_THOUGHT)


def _thinks(chat: Chat) -> bool:
    """A switch in the system message beats the variable."""
    system = chat.system or ""
    return _OFF not in system and (_ON in system or chat.thinks(default=True))
