"""Finds the shapes that can be written to an end."""

from collections import defaultdict
from collections.abc import Collection

from surefoot.grammar.schemas.shapes import Array, Object, Shape, Value, distinct_items


def possible_choices(values: Collection[Value]) -> dict[Value, list[Shape]]:
    """Of each of the values, which must include all that their shapes hold."""
    choices = {value: value.choices for value in values}
    while True:
        choices = _with_needs_met(choices)
        kept = {v: [s for s in each if _has_enough(s, choices)] for v, each in choices.items()}
        if all(len(kept[value]) == len(choices[value]) for value in values):
            return kept
        choices = kept


def needs(shape: Shape) -> list[Value]:
    if isinstance(shape, Object):
        return [value for key, value in shape.listed.items() if key in shape.required]
    if isinstance(shape, Array):
        return [*shape.leading, *filter(None, [shape.others])][: shape.least]
    return []


def _with_needs_met(choices: dict[Value, list[Shape]]) -> dict[Value, list[Shape]]:
    missing: dict[tuple[Value, int], int] = {}
    waiting = defaultdict(list)
    for value, shapes in choices.items():
        for index, shape in enumerate(shapes):
            missing[value, index] = len(needed := set(needs(shape)))
            for need in needed:
                waiting[need].append((value, index))
    possible = [value for (value, _), count in missing.items() if not count]
    while possible:
        for choice in waiting.pop(possible.pop(), ()):
            missing[choice] -= 1
            if not missing[choice]:
                possible.append(choice[0])
    return {
        value: [each for at, each in enumerate(shapes) if not missing[value, at]]
        for value, shapes in choices.items()
    }


def _has_enough(shape: Shape, choices: dict[Value, list[Shape]]) -> bool:
    """Keys for its `minProperties`, or different items for its `minItems`."""
    if isinstance(shape, Object) and shape.least:
        further = [*shape.by_pattern.values(), *[shape.others] * shape.is_open]
        listed = sum(bool(choices.get(value)) for value in shape.listed.values())
        return listed >= shape.least or any(map(choices.get, further))
    if isinstance(shape, Array) and shape.least > 1:
        items = distinct_items(shape)
        return items is None or len(items) >= shape.least
    return True
