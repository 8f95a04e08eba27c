"""Rewrites rules that end by calling themselves as loops.

Older grammars spell every repetition that way. An Earley parser pays for each open call at every
step, and a recursive rule cannot be a lexeme.
"""

from surefoot.grammar.gbnf import nodes


def with_loops(rules: nodes.Rules) -> nodes.Rules:
    """`r ::= a r | b` becomes `r ::= a* b`."""
    rewritten = dict(rules)
    for name, body in rules.items():
        again, done = _by_ending(body, name)
        if again and done:
            loop = nodes.Repeat(nodes.choice(*again), 0, None)
            rewritten[name] = nodes.series(loop, nodes.choice(*done))
    return rewritten


def _by_ending(node: nodes.Node, rule: str) -> tuple[list[nodes.Node], list[nodes.Node]]:
    """The ways through that end in a call of `rule`, less that call, and the other ways."""
    again: list[nodes.Node] = []
    done: list[nodes.Node] = []
    if isinstance(node, nodes.Reference) and node.rule == rule:
        again = [nodes.series()]
    elif isinstance(node, nodes.Series) and node.items:
        *head, last = node.items
        again, done = (
            [nodes.series(*head, nodes.choice(*ways))] if ways else []
            for ways in _by_ending(last, rule)
        )
    elif isinstance(node, nodes.Repeat) and (node.least, node.most) == (0, 1):
        again, done = _by_ending(node.item, rule)
        done.append(nodes.series())
    elif isinstance(node, nodes.Choice):
        for item in node.items:
            item_again, item_done = _by_ending(item, rule)
            again += item_again
            done += item_done
    return (again, done) if again else ([], [node])
