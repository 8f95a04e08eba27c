"""Collects a grammar's rules. Series, choices and counts are written alike in GBNF and in Lark."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable

from surefoot.grammar.budget import Budget

ANY_TEXT = "/(?s:.*)/"


class Rules(ABC):
    def __init__(self) -> None:
        self.bodies: dict[str, str] = {}
        self.budget = Budget()
        self._names: dict[str, str] = {}

    def reserve(self, hint: str = "") -> str:
        """A name for a rule that may refer to itself, to `define` later."""
        return self.define(self._new_name(hint), "")

    def define(self, name: str, body: str) -> str:
        self.budget.spend(2 + len(body) // 8)
        self.bodies[name] = body
        return name

    def rule(self, body: str, hint: str = "") -> str:
        """Equal bodies share a name."""
        if body in self.bodies:
            return body
        if body not in self._names:
            self._names[body] = self.define(self._new_name(hint), body)
        return self._names[body]

    @abstractmethod
    def _new_name(self, hint: str) -> str: ...


class LarkRules(Rules):
    """In llguidance's dialect."""

    def __init__(self) -> None:
        super().__init__()
        self.has_free_keys = False  # A JSON object could repeat one.
        self.has_sets = False  # An array could repeat an item that must be unique.
        self._terminals: dict[str, str] = {}

    def terminal(self, body: str) -> str:
        """Only a terminal can intersect and negate patterns."""
        if body not in self._terminals:
            self._terminals[body] = self.define(f"T{len(self.bodies)}", body)
        return self._terminals[body]

    def text(self, start: str) -> str:
        return "\n".join(
            f"{name}: {body}" for name, body in {"start": start, **self.bodies}.items()
        )

    def _new_name(self, hint: str) -> str:
        return f"r{len(self.bodies)}"


def quoted(text: str) -> str:
    """Lark's literal."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def either(choices: Iterable[str]) -> str:
    return "(" + " | ".join(choices) + ")"


def repeated(item: str, separator: str, least: int, most: int | None) -> str:
    """At least one."""
    if most == 1:
        return item
    if least <= 1 and most is None:
        return f"{item} ({separator} {item})*"
    return f"{item} ({separator} {item}){{{max(least - 1, 0)},{most - 1 if most else ''}}}"
