"""Adds charges to a parsed template, for all that Jinja compiles to plain Python."""

from collections.abc import Callable
from typing import Any, TypeVar

import jinja2
from jinja2 import nodes
from jinja2.runtime import markup_join, str_join
from jinja2.visitor import NodeTransformer

from surefoot.chat.templates.sandbox.budget import ITEM, current, in_hand

_T = TypeVar("_T")

_REPEATED = (nodes.For, nodes.Macro, nodes.CallBlock, nodes.Block)


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    current().read(value)
    return current().made(str(value))


def _spend(steps: int) -> bool:
    current().spend(steps)
    return True


def _read(value: Any) -> Any:
    current().read(value := in_hand(value))
    return value


def _searched(value: Any) -> Any:
    return value if isinstance(value, dict) else _read(value)


def _made(value: _T) -> _T:
    return current().made(value)


@jinja2.pass_eval_context
def _concatenated(context: nodes.EvalContext, parts: list[object]) -> str:
    texts = [as_text(part) for part in parts]
    current().expect(sum(map(len, texts)))
    return _made((markup_join if context.autoescape else str_join)(texts))


# No template can spell these names as filters.
CHARGING_FILTERS: dict[str, Callable[..., Any]] = {
    f"charge {each.__name__}": each for each in (_spend, _read, _searched, _made, _concatenated)
}


class Charging(NodeTransformer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        steps = _weight(node) if isinstance(node, _REPEATED) else 0
        super().generic_visit(node)
        match node:
            case nodes.For() | nodes.Macro() | nodes.CallBlock() | nodes.Block():
                node.body.insert(0, nodes.ExprStmt(_through(_spend, nodes.Const(steps))))
                if isinstance(node, nodes.For) and node.test:
                    charge = _through(_spend, nodes.Const(_weight(node.test)))
                    node.test = nodes.And(charge, node.test)
            case nodes.Concat():
                return _through(_concatenated, nodes.List(node.nodes))
            case nodes.Getitem(arg=nodes.Slice()):
                return _through(_made, node)
            case nodes.Pair():
                node.key = _read_unless_constant(node.key)
            case nodes.Compare():
                _charge_comparison(node)
            case nodes.Call() | nodes.Filter() | nodes.Test():
                node.dyn_args = node.dyn_args and _through(_read, node.dyn_args)
                node.dyn_kwargs = node.dyn_kwargs and _through(_read, node.dyn_kwargs)
        return node


def _charge_comparison(node: nodes.Compare) -> None:
    first = node.ops[0]
    has_constant = isinstance(node.expr, nodes.Const) or isinstance(first.expr, nodes.Const)
    if len(node.ops) == 1 and first.op in ("eq", "ne") and has_constant:
        return  # Most are, and these end no later than the constant does.
    node.expr = _read_unless_constant(node.expr)
    for operand in node.ops:
        is_search = operand.op in ("in", "notin") and operand is node.ops[-1]
        operand.expr = _through(_searched if is_search else _read, operand.expr)


def _read_unless_constant(node: nodes.Expr) -> nodes.Expr:
    return node if isinstance(node, nodes.Const) else _through(_read, node)


def _through(charge: Callable[..., Any], node: nodes.Expr) -> nodes.Expr:
    name = f"charge {charge.__name__}"
    return nodes.Filter(node, name, [], [], None, None)


def _weight(node: nodes.Node) -> int:
    """The steps for running once through all branches. Inner bodies pay for themselves."""
    steps = 1 + (len(str(node.value)) // ITEM if isinstance(node, nodes.Const) else 0)
    for child in node.iter_child_nodes():
        if isinstance(child, _REPEATED):
            steps += 1 + sum(map(_weight, child.iter_child_nodes(exclude=("body",))))
        else:
            steps += _weight(child)
    return steps
