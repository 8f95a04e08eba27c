"""The parts of a rule. They compare by identity: any but a character is one place."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from surefoot.grammar.gbnf.characters import Ranges, each_of

ROOT = "root"


@dataclass(frozen=True, eq=False)
class Characters:
    """Any one of them."""

    ranges: Ranges


@dataclass(frozen=True, eq=False)
class Token:
    """One token, by id or by text. If negated, any other token."""

    name: int | str
    negated: bool


@dataclass(frozen=True, eq=False)
class Reference:
    rule: str


@dataclass(frozen=True, eq=False)
class Series:
    items: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Choice:
    items: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    item: "Node"
    least: int
    most: int | None


@dataclass(frozen=True, eq=False)
class Assertion:
    """Only in a regular expression. A back-reference (`again`), and an `other` such as an atomic
    group, match some of the texts that their item does."""

    kind: Literal["start", "end", "ahead", "behind", "again", "other"]
    item: "Node"
    negated: bool = False


Node = Characters | Token | Reference | Series | Choice | Repeat | Assertion
Rules = dict[str, Node]


def series(*items: Node) -> Node:
    return items[0] if len(items) == 1 else Series(items)


def choice(*items: Node) -> Node:
    return items[0] if len(items) == 1 else Choice(items)


def literal(text: str) -> list[Node]:
    return [Characters(each_of(character)) for character in text]


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    if isinstance(node, Series | Choice):
        return type(node)(tuple(map(change, node.items)))
    return Repeat(change(node.item), node.least, node.most) if isinstance(node, Repeat) else node


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Series | Choice):
        return node.items
    return (node.item,) if isinstance(node, Repeat) else ()


def descendants(node: Node) -> Iterator[Node]:
    """The node and all inside it, without following references."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += children(node)
