"""Renders Jinja chat templates in a sandbox, with the helpers that transformers gives them."""

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser

from surefoot.chat.templates.sandbox.budget import Budget
from surefoot.chat.templates.sandbox.environment import BoundedEnvironment
from surefoot.errors import ChatTemplateError
from surefoot.util.interrupts import reraise_interrupt


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so)

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise ChatTemplateError(f"The model's chat template rejects the messages: {message}")


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def strftime_now(format: str) -> str:
    return datetime.now().strftime(format)


def strftime_yesterday(format: str) -> str:
    """For Ollama's templates."""
    return (datetime.now() - timedelta(days=1)).strftime(format)


@functools.cache
def _environment() -> BoundedEnvironment:
    return BoundedEnvironment(
        {"tojson": _to_json},
        trim_blocks=True,
        lstrip_blocks=True,
        extensions=[jinja2.ext.loopcontrols, _GenerationTag],
    )


class ChatTemplate:
    def __init__(self, source: str, *, bos_token: str, eos_token: str) -> None:
        helpers = {
            "raise_exception": _raise_exception,
            "strftime_now": strftime_now,
            "strftime_yesterday": strftime_yesterday,
        }
        tokens = {"bos_token": bos_token, "eos_token": eos_token}
        source = source.removeprefix("\ufeff")  # Or the mark would start every prompt.
        try:
            self._template = _environment().bounded_template(source, helpers | tokens)
        except ChatTemplateError:
            raise
        except Exception as error:  # Python's own compiler has limits too, each with its error.
            reraise_interrupt()
            raise ChatTemplateError(f"The model's chat template is broken: {error}") from error

    def render(self, messages: Sequence[Mapping[str, Any]], /, **variables: Any) -> str:
        """By default, the prompt for the assistant's next turn."""
        return self.run(messages, variables)[0]

    def run(
        self, messages: Sequence[Mapping[str, Any]], variables: dict[str, Any]
    ) -> tuple[str, int]:
        """The prompt, and the steps that rendering it took."""
        defaults = {"tools": None, "documents": None, "add_generation_prompt": True}
        given = defaults | variables | {"messages": messages}
        try:
            with (budget := Budget(given)).in_force():
                return self._template.render(given), budget.spent
        except ChatTemplateError:
            raise
        except Exception as error:  # A template is a program, and can fail as any program can.
            reraise_interrupt()
            raise ChatTemplateError(
                f"The model's chat template failed on these messages: {error}"
            ) from error
