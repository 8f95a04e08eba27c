"""Builds grammars in llguidance's dialect of Lark. Each method gives an expression."""

import functools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from surefoot.chat.markers import Markers
from surefoot.generation.grammar import Grammar

ANY_TEXT = "/(?s:.*)/"
# Bounded, since a model that is kept from saying what it wants would otherwise pad without end.
GAP = r"/[ \n]{1,4}/?"


class Lark:
    def __init__(self, markers: Markers) -> None:
        self._markers = markers
        self._rules: dict[str, str] = {}
        self._nested: dict[str, Grammar] = {}

    def grammar(self, start: str) -> Grammar:
        rules = [f"{name}: {body}" for name, body in {"start": start, **self._rules}.items()]
        return Grammar.from_lark("\n".join(rules), self._nested)

    def reserve(self) -> str:
        """A name for a rule that refers to itself, to `define` later."""
        return self.define(f"rule_{len(self._rules)}", "")

    def define(self, name: str, body: str) -> str:
        self._rules[name] = body
        return name

    def rule(self, body: str) -> str:
        return self.define(self.reserve(), body)

    def terminal(self, body: str) -> str:
        """Only a terminal can intersect and negate patterns."""
        return self.define(f"TEXT_{len(self._rules)}", body)

    def nested(self, grammar: Grammar) -> str:
        self._nested[name := f"nested_{len(self._nested)}"] = grammar
        return name

    def json(self, schema: Mapping[str, Any]) -> str:
        return self.nested(one_line_json(schema))

    def marker(self, text: str) -> str:
        """To a grammar, only control tokens are something other than text."""
        token = self._markers.control_token(text)
        return quoted(text) if token is None else f"<[{token}]>"

    def ending_with(self, closer: str, *conditions: str) -> str:
        """Text that meets the conditions and does not hold the closer, and then the closer."""
        body = " & ".join([ANY_TEXT, *conditions, without(closer)])
        if self._markers.control_token(closer) is None:
            # As one terminal: the lexer is greedy, and would take the closer's start for text.
            return self.terminal(f"({body}) {quoted(closer)}")
        return f"{self.terminal(body)} {self.marker(closer)}"


def one_line_json(schema: Mapping[str, Any]) -> Grammar:
    """As calls are in training."""
    return _from_schema(json.dumps({**schema, "x-guidance": {"whitespace_pattern": " "}}))


# Checking a schema takes milliseconds, and an agent sends the same tools at every step.
_from_schema = functools.lru_cache(maxsize=512)(Grammar.from_json_schema)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def without(text: str) -> str:
    return f"~({ANY_TEXT} {quoted(text)} {ANY_TEXT})"


def either(choices: Iterable[str]) -> str:
    return "(" + " | ".join(choices) + ")"


def series(item: str, separator: str, *, many: bool) -> str:
    return f"{item} ({separator} {item})*" if many else item


def string_conditions(schema: Mapping[str, Any]) -> list[str]:
    """What a JSON schema asks of a string, for syntaxes that do not escape strings."""
    conditions = []
    if "minLength" in schema or "maxLength" in schema:
        shortest, longest = schema.get("minLength", 0), schema.get("maxLength", "")
        conditions.append(f"/(?s:.{{{shortest},{longest}}})/")
    if pattern := schema.get("pattern"):
        # A schema's pattern may match anywhere, and Lark's must match the whole.
        before = "" if pattern.startswith("^") else "(?s:.*)"
        after = "" if re.search(r"(?<!\\)\$\Z", pattern) else "(?s:.*)"
        inner = pattern[not before : None if after else -1]
        escapes = {"/": r"\/", "\n": r"\n", r"\d": "[0-9]", r"\w": "[0-9A-Za-z_]"}
        inner = re.sub(r"(?s)\\?.", lambda part: escapes.get(part[0], part[0]), inner)
        conditions.append(f"/{before}(?:{inner}){after}/")
    return conditions
