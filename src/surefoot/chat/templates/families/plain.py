"""Families that have no tool calls of their own, and so get the generic ones."""

from collections.abc import Iterator
from typing import ClassVar

from surefoot.chat.templates.families.base import Chat, FamilyFormat

_SPEAKERS = ("system", "user", "assistant")


class _Turns(FamilyFormat):
    """Every turn has the same frame."""

    roles = _SPEAKERS
    default_system: ClassVar[str | None] = None

    def history(self, chat: Chat) -> Iterator[str]:
        if chat.system is None and self.default_system:
            yield self.turn("system", self.default_system)
        for message in chat.messages:
            yield self.turn(message["role"], message["content"])


class ChatMl(_Turns):
    header, turn_end, gap = "<|im_start|>{}\n", "<|im_end|>", "\n"


class Qwen2(ChatMl):
    default_system = "You are a helpful assistant."


class SmolLm2(ChatMl):
    default_system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


class Phi3(_Turns):
    header, turn_end, gap = "<|{}|>\n", "<|end|>", "\n"

    def turn(self, role: str, text: str) -> str:
        return super().turn(role, text) if text or role != "system" else ""


class Phi4(_Turns):
    header, turn_end = "<|im_start|>{}<|im_sep|>", "<|im_end|>"


class Phi4Mini(_Turns):
    header, turn_end = "<|{}|>", "<|end|>"


class Gemma3(FamilyFormat):
    """Gemma 1 and 2 too. With no system role, such a message opens the user's turn."""

    roles = ("user", "assistant")
    header, turn_end, gap = "<start_of_turn>{}\n", "<end_of_turn>", "\n"

    def history(self, chat: Chat) -> Iterator[str]:
        yield self.bos
        for message in chat.messages:
            speaker = "model" if message["role"] == "assistant" else "user"
            yield self.turn(speaker, message["content"].strip())

    def reply_start(self, chat: Chat) -> str:
        return self.header.format("model")


class DeepSeekR1(FamilyFormat):
    """Its distillations into Llama and Qwen, whose own markers they no longer follow."""

    roles = _SPEAKERS
    thought_end = "</think>"
    question_start, _answer_start = "<\uff5cUser\uff5c>", "<\uff5cAssistant\uff5c>"
    turn_end = "<\uff5cend\u2581of\u2581sentence\uff5c>"

    def history(self, chat: Chat) -> Iterator[str]:
        system = (each["content"] for each in chat.messages if each["role"] == "system")
        yield self.bos + "\n\n".join(system)
        for message in chat.messages:
            if message["role"] == "user":
                yield self.question_start + message["content"]
            elif message["role"] == "assistant":
                answer = message["content"].rpartition(self.thought_end)[2]
                yield self._answer_start + answer + self.turn_end

    def reply_start(self, chat: Chat) -> str:
        return f"{self._answer_start}<think>\n"
