"""Formatters, which turn messages into the text of a prompt: llama-cpp-python's interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from surefoot.chat.messages import Message
from surefoot.chat.templates.text_parts import roles_with_parts, with_text_parts
from surefoot.errors import UnsupportedFeatureError
from surefoot.native.handles import Floats
from surefoot.scheduler.request import StoppingCriteria, TokenArray
from surefoot.util.interrupts import imported
from surefoot.util.lazy import lazy_property


@dataclass
class ChatFormatterResponse:
    prompt: str
    stop: str | Sequence[str] | None = None
    stopping_criteria: StoppingCriteria | None = None
    added_special: bool = False  # The prompt has all the BOS that it needs.


# Called with keywords: messages, tools, tool_choice, functions, function_call and any of
# chat_template_kwargs.
ChatFormatter = Callable[..., ChatFormatterResponse]


# Variables by which some published templates add to a prompt.
_TEMPLATE_FEATURES = frozenset(
    "available_tools builtin_tools controls custom_tools documents python_tools "  # noqa: SIM905
    "tools_in_user_message xml_tools".split()
)


def refuse_template_features(variables: Mapping[str, Any], *others: str) -> None:
    """For a format that is no template. `others` are its family's own switches."""
    used = sorted(name for name in _TEMPLATE_FEATURES if variables.get(name) is not None)
    if used := used + [name for name in others if variables.get(name)]:
        raise UnsupportedFeatureError(
            f"This chat format has no place for {used[0]!r} in chat_template_kwargs: leave it "
            "out, or use a file or a chat_handler that has the model's own template"
        )


@dataclass(frozen=True)
class StopsAtTokens:
    tokens: frozenset[int]

    def __call__(self, input_ids: TokenArray, logits: Floats) -> bool:
        return len(input_ids) > 0 and int(input_ids[-1]) in self.tokens


class TemplateFormatter:
    def __init__(
        self,
        template: str,
        eos_token: str,
        bos_token: str,
        add_generation_prompt: bool = True,
        stop_token_ids: Iterable[int] | None = None,
    ) -> None:
        imported("surefoot.chat.templates.template")  # Jinja is slow to import.
        from surefoot.chat.templates.template import ChatTemplate

        self.template = template
        self.eos_token = eos_token
        self.bos_token = bos_token
        self.add_generation_prompt = add_generation_prompt
        self.stop_token_ids = None if stop_token_ids is None else set(stop_token_ids)
        self._compiled = ChatTemplate(template, bos_token=bos_token, eos_token=eos_token)

    def __call__(self, *, messages: Sequence[Message], **variables: Any) -> ChatFormatterResponse:
        variables.setdefault("add_generation_prompt", self.add_generation_prompt)
        stop_tokens = frozenset(self.stop_token_ids or ())
        return ChatFormatterResponse(
            prompt=self._compiled.render(
                with_text_parts(messages, self._roles_with_parts), **variables
            ),
            stop=[self.eos_token] if self.eos_token else [],
            stopping_criteria=StopsAtTokens(stop_tokens) if stop_tokens else None,
            added_special=True,
        )

    def steps(self, messages: Sequence[Message]) -> int:
        """The work that rendering them takes."""
        return self._compiled.run(with_text_parts(messages, self._roles_with_parts), {})[1]

    @lazy_property
    def _roles_with_parts(self) -> frozenset[str]:
        return roles_with_parts(self.template, self._compiled.render)

    def __reduce__(self) -> tuple[Any, ...]:
        tokens = (self.eos_token, self.bos_token)
        return type(self), (self.template, *tokens, self.add_generation_prompt, self.stop_token_ids)
