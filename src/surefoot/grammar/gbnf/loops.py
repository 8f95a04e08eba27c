"""Rewrites rules that end by calling themselves as loops.

Older grammars spell every repetition that way. An Earley parser pays for each open call at every
step, and a recursive rule cannot be a lexeme.
"""

from surefoot.grammar.gbnf.nodes import (
    Choice,
    Node,
    Reference,
    Repeat,
    Rules,
    Series,
    choice,
    series,
)


def with_loops(rules: Rules) -> Rules:
    """`r ::= a r | b` becomes `r ::= a* b`."""
    rewritten = dict(rules)
    for name, body in rules.items():
        again, done = _by_ending(body, name)
        if again and done:
            rewritten[name] = series(Repeat(choice(*again), 0, None), choice(*done))
    return rewritten


def _by_ending(node: Node, rule: str) -> tuple[list[Node], list[Node]]:
    """The ways through that end in a call of `rule`, less that call, and the other ways."""
    again: list[Node] = []
    done: list[Node] = []
    if isinstance(node, Reference) and node.rule == rule:
        again = [series()]
    elif isinstance(node, Series) and node.items:
        *head, last = node.items
        again, done = (
            [series(*head, choice(*ways))] if ways else [] for ways in _by_ending(last, rule)
        )
    elif isinstance(node, Repeat) and (node.least, node.most) == (0, 1):
        again, done = _by_ending(node.item, rule)
        done.append(series())
    elif isinstance(node, Choice):
        for item in node.items:
            item_again, item_done = _by_ending(item, rule)
            again += item_again
            done += item_done
    return (again, done) if again else ([], [node])
