"""Finds the branches of a `oneOf` that one value might fit."""

import itertools
from collections import defaultdict

from surefoot.grammar.budget import Budget
from surefoot.grammar.schemas.shapes import Object, Shape, is_scalar, kind_of

_DEEPEST = 4  # Tags are not buried, and objects may hold themselves.
_MOST_PAIRED = 32

_Branches = list[list[Shape]]


def overlapping(branches: dict[int, list[Shape]], budget: Budget) -> list[tuple[int, int]] | None:
    """The pairs that cannot be proved exclusive. None if there are too many to try."""
    if _are_exclusive(list(branches.values()), budget):
        return []
    if len(branches) > _MOST_PAIRED:
        return None
    pairs = itertools.combinations(branches, 2)
    return [(a, b) for a, b in pairs if not _are_exclusive([branches[a], branches[b]], budget)]


def _are_exclusive(branches: _Branches, budget: Budget, depth: int = 0) -> bool:
    by_kind: dict[str, dict[int, list[Shape]]] = defaultdict(lambda: defaultdict(list))
    for index, shapes in enumerate(branches):
        budget.spend(1 + len(shapes))
        for shape in shapes:
            by_kind[kind_of(shape)][index].append(shape)
    return all(
        len(alike) == 1 or _differ([*alike.values()], budget, depth) for alike in by_kind.values()
    )


def _differ(branches: _Branches, budget: Budget, depth: int) -> bool:
    """Branches of one kind."""
    shapes = [shape for branch in branches for shape in branch]
    if all(map(is_scalar, shapes)):
        sets = [{each.value for each in filter(is_scalar, branch)} for branch in branches]
        return sum(map(len, sets)) == len(set().union(*sets))
    objects = [[each for each in branch if isinstance(each, Object)] for branch in branches]
    if sum(map(len, objects)) < len(shapes) or depth == _DEEPEST:
        return False

    def is_tag(key: str, among: list[list[Object]]) -> bool:
        held = [[shape for each in branch for shape in _held(each, key)] for branch in among]
        return _are_exclusive(held, budget, depth + 1)

    def known(key: str, first: Object, second: Object) -> bool:
        return all(key in each.listed or not each.by_pattern for each in (first, second))

    shared = frozenset.intersection(*(each.required for branch in objects for each in branch))
    if any(is_tag(key, objects) for key in sorted(shared)):
        return True
    return len(objects) <= _MOST_PAIRED * 4 and all(
        any(
            known(key, first, second) and is_tag(key, [[first], [second]])
            for key in sorted(first.required | second.required)
        )
        for one, other in itertools.combinations(objects, 2)
        for first, second in itertools.product(one, other)
    )


def _held(shape: Object, key: str) -> list[Shape]:
    value = shape.listed.get(key, shape.others)
    return value.choices + value.unwanted
