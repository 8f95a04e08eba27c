"""Renders a fitted conversation. In the result, the markers that it spells are still guarded."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from surefoot.chat.dialect import Dialect, Fitted
from surefoot.chat.markers import Markers, unguarded
from surefoot.chat.parsing.phrases import CONTENT, appended
from surefoot.chat.parsing.thinking import Thinking
from surefoot.chat.picture_tags import untagged
from surefoot.chat.templates.formatters import (
    ChatFormatter,
    ChatFormatterResponse,
    TemplateFormatter,
)
from surefoot.chat.templates.long_chats import quickest_formatter
from surefoot.chat.tools.listing import flattened
from surefoot.errors import ChatTemplateError
from surefoot.util.interrupts import reraise_interrupt, suppress


class Renderer:
    def __init__(self, markers: Markers, twin: ChatFormatter | None) -> None:
        """`twin` is the built-in format of the model's family."""
        self._markers, self._twin = markers, twin

    def render(
        self, dialect: Dialect, fitted: Fitted, variables: Mapping[str, Any]
    ) -> ChatFormatterResponse:
        try:
            return self._render(dialect, fitted, variables)
        except ChatTemplateError as error:
            reraise_interrupt()
            if fitted.tools and dialect.prober.is_known:
                plain = fitted._replace(tools=list(map(flattened, fitted.tools)))
                with suppress(ChatTemplateError):
                    return self._render(dialect, plain, variables)
            error.args = (untagged(unguarded(str(error))),)
            raise

    def continued(
        self, dialect: Dialect, fitted: Fitted, variables: Mapping[str, Any]
    ) -> ChatFormatterResponse:
        """Up to the end of the last message's text, which keeps its white space."""
        *earlier, last = fitted.messages
        cut = fitted._replace(messages=[*earlier, {**last, "content": CONTENT}])
        rendered = self.render(dialect, cut, {**variables, "add_generation_prompt": False})
        prompt, found, _ = rendered.prompt.rpartition(CONTENT)
        if not found:
            raise ChatTemplateError(
                "The model's chat template does not show the last message, so it cannot be "
                "continued: end the conversation with the user's turn"
            )
        return replace(
            rendered, prompt=prompt + self._markers.guard(last["content"], is_reply=True)
        )

    def within_thought(self, prompt: str, style: Thinking, thought: str) -> str:
        if style.is_over_in(prompt):
            prompt = prompt.rpartition(style.closer)[0]
        opened = prompt if style.is_open_in(prompt) else appended(prompt, style.opener)
        return f"{opened}{self._markers.guard(thought)}"

    def _render(
        self, dialect: Dialect, fitted: Fitted, variables: Mapping[str, Any]
    ) -> ChatFormatterResponse:
        arguments = self._guarded(fitted, variables, thorough=False)
        formatter = dialect.formatter
        if isinstance(formatter, TemplateFormatter):
            formatter = quickest_formatter(formatter, self._twin, arguments)
        if fitted.spelling:
            formatter = dialect.picture_parts.around(formatter, fitted.spelling)
        rendered = formatter(**arguments)
        if not isinstance(getattr(rendered, "prompt", None), str):
            raise ChatTemplateError(
                f"A chat formatter must return a ChatFormatterResponse, not {rendered!r}"
            )
        if not dialect.prober.is_known:
            return rendered
        # Guarding everything is safer, but counts only if it does not change what is rendered.
        if (thorough := self._guarded(fitted, variables, thorough=True)) != arguments:
            with suppress(ChatTemplateError):
                safer = formatter(**thorough)
                if unguarded(safer.prompt) == unguarded(rendered.prompt):
                    return safer
        return rendered

    def _guarded(
        self, fitted: Fitted, variables: Mapping[str, Any], *, thorough: bool
    ) -> dict[str, Any]:
        guard = functools.partial(self._markers.guard, thorough=thorough)
        messages = []
        for message in fitted.messages:
            content = guard(message["content"], is_reply=message["role"] == "assistant")
            messages.append(guard({**message, "content": ""}) | {"content": content})
        # These are the template's own markers, such as bos_token.
        tokens = {name: value for name, value in variables.items() if name.endswith("_token")}
        return {**guard(variables), **tokens, "messages": messages, "tools": guard(fitted.tools)}
