"""Calls and arguments that are written as JSON."""

import json
from typing import Any

from surefoot.chat.parsing.lark import Lark
from surefoot.chat.parsing.reader import MalformedError, Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.syntaxes.base import Expected
from surefoot.chat.tools.choice import ToolChoice
from surefoot.grammar.rules import either, quoted
from surefoot.grammar.schemas.lark import Spacing
from surefoot.grammar.schemas.shapes import Constant, Value, exact_object
from surefoot.util.interrupts import reraise_interrupt


def read_call_object(reader: Reader, reply: Reply, *, is_marked: bool = True) -> Reading[None]:
    """`{"name": ..., "arguments": ...}`. With no marker before it, it could also be an answer, so
    it must have both."""
    started = reply.started_calls
    try:
        yield from _read_members(reader, reply, is_marked=is_marked)
    except MalformedError:
        if reply.started_calls > started:
            yield from reply.drop_rest()
        raise


def _read_members(reader: Reader, reply: Reply, *, is_marked: bool) -> Reading[None]:
    yield from reader.expect("{")
    has_name = has_arguments = False
    early_arguments = None
    while True:
        key = yield from reader.expect('"name"', '"arguments"', '"parameters"', '"id"', '"type"')
        yield from reader.expect(":")
        if key in ('"id"', '"type"'):
            yield from reader.json_text()
        elif key == '"name"' and not has_name:
            reply.start_call(loaded((yield from reader.json_text())))
            has_name = True
        elif key == '"name"' or has_arguments:
            raise MalformedError
        elif has_name:
            yield from read_arguments(reader, reply)
            has_arguments = True
        else:
            early_arguments = _valid_arguments((yield from reader.json_text()))
            has_arguments = True
        if (yield from reader.expect(",", "}")) == "}":
            break
    if not has_name or not (has_arguments or is_marked):
        raise MalformedError
    if early_arguments or not has_arguments:
        reply.arguments(early_arguments or "{}")
    reply.end_call()


def read_arguments(reader: Reader, reply: Reply) -> Reading[None]:
    if reply.streams_calls:
        yield from reader.json_text(reply.arguments)
    else:
        reply.arguments(_valid_arguments((yield from reader.json_text())))


def call_object_rule(lark: Lark, tools: ToolChoice, key: str = "arguments", rest: str = "") -> str:
    """`rest` is a rule for more members."""
    calls = []
    for tool in tools.callable:
        start = f'{{"name": {dumped(tool.name)}, "{key}": '
        calls.append(f"{quoted(start)} {lark.json(tool.arguments)}")
    return lark.rule(f'{either(calls)} {rest} "}}"')


def bare_call_rule(lark: Lark, expected: Expected, key: str) -> str:
    """For a call that no marker tells from an answer."""
    if not expected.answer:
        return call_object_rule(lark, expected.tools, key)
    # The lexer cannot go back, so it must cut a call into the same pieces as it would an answer.
    call = Value("call")
    for tool in expected.tools.callable:
        members = {"name": Value("name", [Constant(tool.name)]), key: tool.arguments}
        call.choices.append(exact_object(members))
    return lark.json(call, Spacing())


def loaded(text: str, *, strict: bool = False) -> Any:
    """Unless `strict`, strings may hold line breaks, as models often write them."""
    try:
        return json.loads(text, strict=strict, parse_constant=_refuse)
    except ValueError:
        reraise_interrupt()
        raise MalformedError from None


def dumped(value: object) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        reraise_interrupt()
        raise MalformedError from None
    return text.encode(errors="backslashreplace").decode()  # Half a surrogate pair is not text.


def _valid_arguments(text: str) -> str:
    """As the model wrote them if it can be."""
    if isinstance(value := loaded(text), str):  # Encoded twice, as in OpenAI's API.
        return _valid_arguments(value)
    if not isinstance(value, dict):
        raise MalformedError
    try:
        loaded(text, strict=True)
    except MalformedError:
        return dumped(value)
    return text


def _refuse(constant: str) -> None:
    raise ValueError(constant)
