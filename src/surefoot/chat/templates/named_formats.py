"""The formats that llama-cpp-python knows by name. Their odd spacing is its own, kept so that a
program's prompts stay the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from surefoot.chat.messages import Message, paragraphs
from surefoot.chat.templates.formatters import ChatFormatterResponse, refuse_template_features
from surefoot.errors import ChatTemplateError


@dataclass(frozen=True)
class NamedFormat:
    """In each role's pattern, `{}` stands for what is said."""

    system: str
    user: str
    assistant: str
    ending: str  # Gives the assistant its turn.
    stop: str | None = None
    default_system: str | None = ""  # With None, there is no system message unless one is given.
    # Where system messages go: each in its turn, or all together at the top or in the first turn.
    system_place: Literal["turn", "top", "question"] = "top"

    def __call__(self, *, messages: Sequence[Message], **variables: Any) -> ChatFormatterResponse:
        refuse_template_features(variables)
        patterns = {"system": self.system, "user": self.user, "assistant": self.assistant}
        parts = []
        for role, content in self._turns([(m["role"], m["content"]) for m in messages]):
            if role not in patterns:
                raise ChatTemplateError(f"This chat format has no place for the role {role!r}")
            parts.append(patterns[role].replace("{}", content))
        ending = self.ending if variables.get("add_generation_prompt", True) else ""
        return ChatFormatterResponse("".join(parts) + ending, self.stop)

    def _turns(self, turns: list[tuple[str, str]]) -> list[tuple[str, str]]:
        system = [content for role, content in turns if role == "system"]
        rest = [turn for turn in turns if turn[0] != "system"]
        if not system:
            return rest if self.default_system is None else [("system", self.default_system), *rest]
        if self.system_place == "turn":
            return turns
        if self.system_place == "top":
            return [("system", paragraphs(*system)), *rest]
        question = rest.pop(0)[1] if rest and rest[0][0] == "user" else ""
        return [("user", self.system.replace("{}", paragraphs(*system)) + question), *rest]


def _of_turns(pattern: str, stop: str, default_system: str | None) -> NamedFormat:
    system, user, assistant = (pattern.replace("ROLE", r) for r in ("system", "user", "assistant"))
    ending = assistant.partition("{}")[0]
    return NamedFormat(system, user, assistant, ending, stop, default_system, "turn")


def _of_labels(user: str, assistant: str, gap: str, /, **options: Any) -> NamedFormat:
    turns = (f"{user}: {{}}{gap}", f"{assistant}: {{}}{gap}", f"{assistant}:")
    return replace(NamedFormat("{}" + gap, *turns), **options)


def _without_system_turn(system: str, *patterns: str, stop: str | None = None) -> NamedFormat:
    user, assistant, ending = patterns
    return NamedFormat(system, user, assistant, ending, stop, None, "question")


_CHATML = _of_turns("<|im_start|>ROLE\n{}<|im_end|>\n", "<|im_end|>", "")
_VICUNA_TURNS = NamedFormat("{} ", "USER: {} ", "ASSISTANT: {}</s>", "ASSISTANT:")

# The system prompts that these models were published with.
_VICUNA = (
    "A chat between a curious user and an artificial intelligence assistant. The assistant gives "
    "helpful, detailed, and polite answers to the user's questions."
)
_SNOOZY = (
    "The prompt below is a question to answer, a task to complete, or a conversation to respond "
    "to; decide which and write an appropriate response."
)
_OPENBUDDY = (
    "You are a helpful, respectful and honest INTP-T AI Assistant named Buddy. You are talking to "
    "a human User.\nAlways answer as helpfully and logically as possible, while being safe. Your "
    "answers should not include any harmful, political, religious, unethical, racist, sexist, "
    "toxic, dangerous, or illegal content. Please ensure that your responses are socially unbiased "
    "and positive in nature.\nIf a question does not make any sense, or is not factually coherent, "
    "explain why instead of answering something not correct. If you don't know the answer to a "
    "question, please don't share false information.\nYou can speak fluently in many languages, "
    "for example: English, Chinese.\nYou cannot access the internet, but you have vast knowledge, "
    "cutoff: 2021-09.\nYou are trained by OpenBuddy team, (https://openbuddy.ai, "
    "https://github.com/OpenBuddy/OpenBuddy), you are based on LLaMA and Falcon transformers "
    "model, not related to GPT or OpenAI."
)

# fmt: off
NAMED_FORMATS = {
    "llama-2": _without_system_turn(
        "<<SYS>>\n{}\n<</SYS>>\n\n", "[INST] {} [/INST]", " {} </s><s>", ""),
    "llama-3": _of_turns(
        "<|start_header_id|>ROLE<|end_header_id|>\n\n{}<|eot_id|>", "<|eot_id|>", None),
    "chatml": _CHATML,
    "mistral-instruct": _without_system_turn(
        "{}\n\n", "[INST] {} [/INST]", "{}</s>", "", stop="</s>"),
    "gemma": _without_system_turn(
        "{}\n\n", "<start_of_turn>user\n{}<end_of_turn>\n",
        "<start_of_turn>model\n{}<end_of_turn>\n", "<start_of_turn>model\n",
        stop="<end_of_turn>\n"),
    "qwen": replace(_CHATML, stop="<|endoftext|>", default_system="You are a helpful assistant."),
    "zephyr": replace(
        _of_turns("<|ROLE|>\n\n{}</s>\n", "</s>", ""), system="<|system|>\n{}</s>\n"),
    "alpaca": _of_labels(
        "### Instruction", "### Response", "\n\n", assistant="### Response: {}</s>"),
    "vicuna": replace(_VICUNA_TURNS, default_system=_VICUNA),
    "openchat": NamedFormat(
        "{}<|end_of_turn|><|end_of_turn|>\n", "GPT4 Correct User: \n{}<|end_of_turn|>\n",
        "<|end_of_turn|>GPT4 Correct Assistant: \n{}<|end_of_turn|>\n",
        "<|end_of_turn|>GPT4 Correct Assistant: \n", "<|end_of_turn|>"),
    "oasst_llama": NamedFormat(
        "[INST] <<SYS>>\n{}\n<</SYS>>\n\n", "<|prompter|>{}</s>", "<|assistant|>{}</s>",
        "<|assistant|>"),
    "baichuan": NamedFormat("{}", "<reserved_102>{}", "<reserved_103>{}", "<reserved_103>"),
    "baichuan-2": NamedFormat("{}", "<reserved_106>{}", "<reserved_107>{}", "<reserved_107>"),
    "openbuddy": _of_labels(
        "User", "Assistant", "\n", system="{}\n\n\n", default_system=_OPENBUDDY),
    "redpajama-incite": _of_labels("<human>", "<bot>", "\n", stop="<human>"),
    "snoozy": _of_labels("### Prompt", "### Response", "\n", stop="###", default_system=_SNOOZY),
    "phind": _of_labels(
        "### User Message", "### Assistant", "\n\n", system="### System Prompt\n{}\n\n",
        default_system="You are an intelligent programming assistant."),
    "intel": NamedFormat(
        "### System:\n{}\n", "### User:\n{}\n", "### Assistant:\n{}\n", "### Assistant:\n"),
    "open-orca": _of_labels(
        "User", "Assistant", "<|end_of_turn|>\n", stop="<|end_of_turn|>", default_system=None),
    "mistrallite": NamedFormat(
        "<|system|>{}</s>", "<|prompter|>{} </s>\n<|assistant|>", "{} ", ""),
    "pygmalion": NamedFormat(
        "<|system|>{}\n\n", "<|user|>\n{}\n\n", "<|model|>\n{}\n\n", "<|model|>\n", "\n"),
    "chatglm3": NamedFormat(
        "<|system|>\n{}", "<|user|>\n {}", "<|assistant|>\n {}", "<|assistant|>", "</s>"),
    "saiga": NamedFormat(
        "<s>system\n{}</s>", "<s>user\n{}</s>", "<s>bot\n{}</s>", "<s>bot", None, None, "turn"),
    # Those of its handlers for pictures. These are spaced as their models were trained.
    "llava-1-5": replace(_VICUNA_TURNS, default_system=_VICUNA.replace("user", "human")),
    "qwen2.5-vl": replace(_CHATML, default_system="You are a helpful assistant."),
    # Every format can call tools, so these need nothing of their own.
    **dict.fromkeys(
        ("chatml-function-calling", "functionary", "functionary-v1", "functionary-v2"),
        replace(_CHATML, default_system=None)),
}
# fmt: on
