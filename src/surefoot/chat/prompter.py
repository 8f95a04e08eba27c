"""From a conversation and its options to the plan for a reply."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from surefoot.chat.dialect import Dialect, Fitted, dialect_of
from surefoot.chat.markers import Markers, unguarded
from surefoot.chat.messages import Message, checked_messages
from surefoot.chat.parsing.lark import Lark
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.chat.parsing.syntaxes.base import Expected
from surefoot.chat.parsing.syntaxes.harmony import PROMPT_END, Harmony
from surefoot.chat.parsing.thinking import find_thinking
from surefoot.chat.response_format import answer_grammar
from surefoot.chat.sizing import check_size
from surefoot.chat.templates import formatters
from surefoot.chat.templates.formats import (
    FILE_DEFAULT,
    FILE_TOOL_USE,
    built_in_formatter,
    chat_templates,
    find_formatter,
)
from surefoot.chat.templates.long_chats import quickest_formatter
from surefoot.chat.templates.recognition import Recognised, recognise
from surefoot.chat.tools.choice import choose_tools
from surefoot.errors import ChatTemplateError, InvalidArgumentError
from surefoot.grammar.grammar import Grammar
from surefoot.scheduler.request import StoppingCriteria
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.checks import keywords
from surefoot.util.interrupts import suppress
from surefoot.util.lazy import lazy_property


@dataclass(frozen=True)
class ChatPlan:
    """All that generating a chat reply needs to know about the conversation."""

    prompt: list[int]
    stop: tuple[str, ...]
    is_structured: bool  # The reply is calls or JSON, which no caller's stop string should cut.
    stopping_criteria: StoppingCriteria | None
    grammar: Grammar | None
    end_tokens: frozenset[int]  # These replace the tokenizer's own.
    shown_tokens: frozenset[int]  # The control tokens whose text the parser must be given.
    parser: ReplyParser  # For one reply.


class ChatPrompter:
    """Templates are compiled on first use, so a broken one fails chat and nothing else."""

    def __init__(self, metadata: Mapping[str, str], tokenizer: Tokenizer) -> None:
        self._templates = chat_templates(metadata)
        self._metadata, self._tokenizer = metadata, tokenizer
        has_own = FILE_DEFAULT in self._templates
        found = Recognised(FILE_DEFAULT, False) if has_own else recognise(metadata, tokenizer)
        self._format = found.chat_format
        # With None, `surefoot run` continues the text. A chat that is asked for has `_format`.
        self.default_format = None if found.is_base else self._format

    def plan(
        self,
        messages: Sequence[Message],
        *,
        chat_format: str | None,
        formatter: formatters.ChatFormatter | None = None,
        tools: object = None,
        tool_choice: object = None,
        functions: object = None,
        function_call: object = None,
        parallel_tool_calls: bool = True,
        response_format: object = None,
        grammar: Grammar | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
        context_length: int | None = None,
    ) -> ChatPlan:
        """A `formatter` takes the place of `chat_format`. What is far beyond a `context_length`
        is refused before it is rendered."""
        markers = self._markers
        checked = checked_messages(messages)
        choice = choose_tools(
            tools, tool_choice, functions, function_call, parallel=parallel_tool_calls
        )
        if context_length and not formatter:  # A caller's own may show as little as it likes.
            check_size(checked, choice.shown, self._tokenizer, context_length)
        answer = answer_grammar(response_format, grammar)
        if grammar is not None and choice.required:
            raise InvalidArgumentError(
                "A grammar cannot hold a reply that must call a tool: leave out grammar, or let "
                "tool_choice be 'auto'"
            )
        dialect = dialect_of(formatter or self._formatter(chat_format, bool(choice.shown)))
        fitted = dialect.fit(checked, choice)
        variables: dict[str, Any] = {**dialect.unset_options}
        if fitted.tools and formatter:
            options = {"tool_choice": tool_choice, "function_call": function_call}
            variables |= options | {"functions": functions}
        rendered = self._render(dialect, fitted, variables | _checked_variables(template_kwargs))
        prompt, has_bos = rendered.prompt, rendered.added_special and not dialect.source
        tokens = markers.tokenize(prompt, has_bos=has_bos, limit=context_length)

        syntax = Harmony() if prompt.endswith(PROMPT_END) else fitted.syntax
        thinking = find_thinking(dialect.clues, prompt, markers)
        is_thinking = bool(thinking and thinking.is_open_in(prompt))
        # The caller's own grammar may describe a thought, so it starts with the reply if it can.
        starts_at_once = answer is not None and answer is grammar
        if thinking and not is_thinking and (starts_at_once or thinking.is_over_in(prompt)):
            thinking = None
        expected = Expected(choice, None if choice.required else answer, thinking, is_thinking)

        for tool in choice.callable if answer or syntax.enforces_calls(expected) else ():
            tool.check_enforceable()

        shown_tokens = markers.control_tokens(syntax.needed_markers(expected))
        end_tokens = self._tokenizer.end_tokens - shown_tokens | markers.tokens(syntax.ends)
        criteria = rendered.stopping_criteria
        if isinstance(criteria, formatters.StopsAtTokens):
            end_tokens, criteria = end_tokens | criteria.tokens, None
        # A model may spell the end of its turn in pieces, and must if it has no token for it.
        stop = filter(None, (*(_stop_strings(rendered) or [markers.eos]), *syntax.ends))
        return ChatPlan(
            prompt=tokens,
            # Where a grammar ends the reply, a stop string could only cut it short.
            stop=() if choice.required or answer else tuple(dict.fromkeys(stop)),
            is_structured=choice.required or (answer is not None and answer.notation == "json"),
            stopping_criteria=criteria,
            grammar=syntax.grammar(Lark(markers), expected),
            end_tokens=end_tokens,
            shown_tokens=shown_tokens,
            parser=ReplyParser(syntax, expected),
        )

    def _formatter(self, chat_format: str | None, has_tools: bool) -> formatters.ChatFormatter:
        is_unchosen = chat_format in (None, "", FILE_DEFAULT, self.default_format)
        if has_tools and is_unchosen and FILE_TOOL_USE in self._templates:
            chat_format = FILE_TOOL_USE
        return find_formatter(self._templates, chat_format or self._format, self._markers)

    @lazy_property
    def _family_formatter(self) -> formatters.ChatFormatter | None:
        name = recognise(self._metadata, self._tokenizer).chat_format
        return built_in_formatter(name, self._markers.bos, self._markers.eos) if name else None

    @lazy_property
    def _markers(self) -> Markers:
        return Markers(self._tokenizer)

    def _render(
        self, dialect: Dialect, fitted: Fitted, variables: Mapping[str, Any]
    ) -> formatters.ChatFormatterResponse:
        """With the markers that the conversation spells still guarded."""
        arguments = self._guarded(fitted, variables, thorough=False)
        formatter = dialect.formatter
        if isinstance(formatter, formatters.TemplateFormatter):
            formatter = quickest_formatter(formatter, self._family_formatter, arguments)
        try:
            rendered = formatter(**arguments)
        except ChatTemplateError as error:
            error.args = (unguarded(str(error)),)
            raise
        if not isinstance(getattr(rendered, "prompt", None), str):
            raise ChatTemplateError(
                f"A chat formatter must return a ChatFormatterResponse, not {rendered!r}"
            )
        if not dialect.is_known:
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


def _checked_variables(given: object) -> dict[str, Any]:
    variables = keywords("chat_template_kwargs", given)
    if taken := sorted(variables.keys() & {"messages", "tools", "self"}):
        raise InvalidArgumentError(f"chat_template_kwargs cannot set {taken[0]!r}")
    return variables


def _stop_strings(rendered: formatters.ChatFormatterResponse) -> list[str]:
    return [rendered.stop] if isinstance(rendered.stop, str) else list(rendered.stop or ())
