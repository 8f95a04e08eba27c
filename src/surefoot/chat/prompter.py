"""From a conversation and its options to the plan for a reply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from surefoot.chat.dialect import Dialect, Fitted, dialect_of
from surefoot.chat.markers import Markers
from surefoot.chat.messages import Message, checked_messages
from surefoot.chat.parsing.grammars import Grammars
from surefoot.chat.parsing.guide import Guidance
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.chat.parsing.syntaxes import harmony
from surefoot.chat.parsing.syntaxes.base import Expected, Syntax
from surefoot.chat.parsing.thinking import Thinking, usual_thinking
from surefoot.chat.picture_tags import Gallery
from surefoot.chat.pictures.prompts import tokenized, with_pictures
from surefoot.chat.rendering import Renderer
from surefoot.chat.response_format import answer_grammar
from surefoot.chat.sizing import check_size
from surefoot.chat.templates import formatters
from surefoot.chat.templates.formats import (
    FILE_DEFAULT,
    FILE_TOOL_USE,
    OWN_FORMAT_NAMES,
    built_in_formatter,
    chat_templates,
    find_formatter,
)
from surefoot.chat.templates.recognition import Recognised, recognise
from surefoot.chat.tools.choice import choose_tools
from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.grammar.grammar import Grammar
from surefoot.scheduler.guide import GuideMaker
from surefoot.scheduler.request import StoppingCriteria
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.checks import keywords
from surefoot.util.lazy import lazy_property
from surefoot.vision.families.base import Spelling
from surefoot.vision.layouts import Layout
from surefoot.vision.pictures import Opener, inline_picture
from surefoot.vision.spans import Span

# Their turns are plain text, so the vocabulary shows only which model a file grew from.
_GUESSED_FORMATS = (None, "llama-2", "mistral-v1")


@dataclass(frozen=True)
class ChatPlan:
    """All that generating one chat reply needs to know about the conversation."""

    prompt: list[int]
    stop: tuple[str, ...]  # These end the turn.
    is_structured: bool  # The reply is calls or JSON, which no caller's stop string should cut.
    stopping_criteria: StoppingCriteria | None
    grammar: Grammar | None
    guide: GuideMaker | None  # None if the reply can only be content.
    end_tokens: frozenset[int]  # These replace the tokenizer's own.
    shown_tokens: frozenset[int]  # The control tokens whose text the parser must be given.
    parser: ReplyParser
    spans: tuple[Span, ...] = ()  # `prompt` holds their ids.


def _blind() -> Layout:
    raise UnsupportedFeatureError("Images are not supported here, only text")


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
        continues: bool = True,
        context_length: int | None = None,
        layout: Callable[[], Layout] = _blind,
        open_picture: Opener = inline_picture,
    ) -> ChatPlan:
        """A `formatter` takes the place of `chat_format`. What is far beyond a `context_length`
        is refused before it is rendered. `layout` is called only if there is a picture."""
        markers, gallery = self._markers, Gallery()
        checked = checked_messages(messages, gallery)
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
        sight = layout() if gallery.sources else None
        pictures = gallery.opened(open_picture)  # Only for a model that can see.
        spelling = sight.spelling if sight else None
        has_tools = bool(choice.shown)
        dialect = dialect_of(formatter or self._formatter(chat_format, has_tools, spelling))
        variables: dict[str, Any] = {**dialect.prober.unset_options}
        given = _checked_variables(template_kwargs)
        # Calls and JSON must be whole, and a formatter of the caller's decides for itself.
        is_structured = choice.required or (answer is not None and answer.notation == "json")
        continues &= dialect.prober.is_known and "add_generation_prompt" not in given
        begun = _begun_turn(checked) if continues and not is_structured else None
        fitted = dialect.fit(checked[:-1] if begun and begun.is_empty else checked, choice)
        fitted = fitted._replace(spelling=spelling)
        if fitted.tools and formatter:
            options = {"tool_choice": tool_choice, "function_call": function_call}
            variables |= options | {"functions": functions}
        thinks = given.get("enable_thinking")
        variables |= (dialect.habits.switch(thinks) if isinstance(thinks, bool) else {}) | given
        rendered, expected = self._prompt(dialect, fitted, variables, begun)
        has_bos = rendered.added_special and not dialect.prober.source
        pieces = with_pictures(rendered.prompt, pictures, sight) if sight else [rendered.prompt]
        tokens, spans = tokenized(pieces, markers, has_bos=has_bos, limit=context_length)

        syntax = _syntax_after(rendered.prompt, dialect, fitted)
        expected = replace(expected, tools=choice, answer=None if choice.required else answer)
        # The caller's own grammar may describe a thought, so it starts with the reply if it can.
        starts_at_once = answer is not None and answer is grammar
        if (style := expected.thinking) and expected.is_held and not expected.is_thinking:
            is_over = starts_at_once or expected.is_answering or style.is_over_in(rendered.prompt)
            expected = replace(expected, thinking=None if is_over else style)
        guidance = Guidance(syntax, expected, markers, self._grammars.of_calls(syntax, expected))

        markup = syntax.markup(expected)
        needed = markers.control_tokens(markup)
        end_tokens = self._tokenizer.end_tokens - needed | markers.tokens(syntax.ends)
        criteria = rendered.stopping_criteria
        if isinstance(criteria, formatters.StopsAtTokens):
            end_tokens, criteria = end_tokens | criteria.tokens, None
        # A model may spell the end of its turn in pieces, and must if it has no token for it.
        ends = (*(_stop_strings(rendered) or [markers.eos]), *syntax.ends)
        stop = tuple(dict.fromkeys(end for end in ends if end and end not in markup))
        return ChatPlan(
            prompt=tokens,
            # Where a grammar ends the reply, a stop string could only cut it short.
            stop=() if expected.is_held else stop,
            is_structured=is_structured,
            stopping_criteria=criteria,
            grammar=self._grammars.of_reply(syntax, expected),
            guide=guidance.guide if markup or choice.callable else None,
            end_tokens=end_tokens,
            shown_tokens=needed | markers.control_tokens(syntax.closers()) - end_tokens,
            parser=guidance.parser(),
            spans=spans,
        )

    def template_formatter(self, source: str) -> formatters.ChatFormatter:
        """For a template of the caller's, with this model's BOS and EOS."""
        return find_formatter({FILE_DEFAULT: source}, FILE_DEFAULT, self._markers)

    def _prompt(
        self,
        dialect: Dialect,
        fitted: Fitted,
        variables: Mapping[str, Any],
        begun: "_Begun | None",
    ) -> tuple[formatters.ChatFormatterResponse, Expected]:
        """And where in its reply that leaves the model."""

        def thinking(prompt: str) -> Thinking | None:
            syntax = _syntax_after(prompt, dialect, fitted)
            return syntax.thinking or usual_thinking(prompt, self._markers)

        thought = None
        if begun and not begun.is_empty:
            if (thought := begun.open_thought(thinking(""))) is None:
                rendered = self._renderer.continued(dialect, fitted, variables)
                return rendered, Expected(thinking=thinking(""), is_answering=True)
            fitted = fitted._replace(messages=fitted.messages[:-1])
        rendered = self._renderer.render(dialect, fitted, variables)
        prompt, style = rendered.prompt, thinking(rendered.prompt)
        is_thinking = bool(style and style.is_open_in(prompt))
        if style and thought is not None:
            prompt, is_thinking = self._renderer.within_thought(prompt, style, thought), True
        elif style and is_thinking and variables.get("enable_thinking") is False:
            prompt, is_thinking = prompt + style.closer, False  # The template has no switch.
        if prompt is not rendered.prompt:
            rendered = replace(rendered, prompt=prompt)
        return rendered, Expected(thinking=style, is_thinking=is_thinking)

    def _formatter(
        self, chat_format: str | None, has_tools: bool, spelling: Spelling | None
    ) -> formatters.ChatFormatter:
        chat_format = None if chat_format in OWN_FORMAT_NAMES else chat_format
        is_unchosen = chat_format in (None, "", FILE_DEFAULT, self.default_format)
        if has_tools and is_unchosen and FILE_TOOL_USE in self._templates:
            chat_format = FILE_TOOL_USE
        elif spelling and is_unchosen and self._format in _GUESSED_FORMATS:
            chat_format = spelling.chat_format or chat_format
        return find_formatter(self._templates, chat_format or self._format, self._markers)

    @lazy_property
    def _family_formatter(self) -> formatters.ChatFormatter | None:
        name = recognise(self._metadata, self._tokenizer).chat_format
        return built_in_formatter(name, self._markers.bos, self._markers.eos) if name else None

    @lazy_property
    def _markers(self) -> Markers:
        return Markers(self._tokenizer)

    @lazy_property
    def _renderer(self) -> Renderer:
        return Renderer(self._markers, self._family_formatter)

    @lazy_property
    def _grammars(self) -> Grammars:
        return Grammars(self._markers)


@dataclass(frozen=True)
class _Begun:
    """The assistant's turn with which a conversation ends."""

    content: str
    reasoning: str

    @property
    def is_empty(self) -> bool:
        return not self.content and not self.reasoning

    def open_thought(self, style: Thinking | None) -> str | None:
        """Its text so far, if the turn is still within one."""
        if not self.content:
            return self.reasoning if style else None
        opener, text = "".join(style.opener) if style else "", self.content.lstrip()
        is_open = style and text.startswith(opener) and style.closer not in text
        return text.removeprefix(opener) if is_open else None


def _begun_turn(messages: list[Message]) -> _Begun | None:
    last = messages[-1]
    if last["role"] != "assistant" or "tool_calls" in last:
        return None
    begun = _Begun(last["content"], last.get("reasoning_content", ""))
    return begun if messages[1:] or begun.content else None


def _syntax_after(prompt: str, dialect: Dialect, fitted: Fitted) -> Syntax:
    is_harmony = not dialect.prober.is_known and prompt.endswith(harmony.PROMPT_END)
    return harmony.Harmony() if is_harmony else fitted.syntax


def _checked_variables(given: object) -> dict[str, Any]:
    variables = keywords("chat_template_kwargs", given)
    if taken := sorted(variables.keys() & {"messages", "tools", "self"}):
        raise InvalidArgumentError(f"chat_template_kwargs cannot set {taken[0]!r}")
    return variables


def _stop_strings(rendered: formatters.ChatFormatterResponse) -> list[str]:
    return [rendered.stop] if isinstance(rendered.stop, str) else list(rendered.stop or ())
