"""Where a JSON reply has arrays of unique items, as plain data that a reply can be followed in."""

from collections.abc import Iterable
from typing import NamedTuple

from surefoot.grammar.json_strings import spelled
from surefoot.grammar.schemas.shapes import Array, Constant, Object, Value, inner_values, kind_of
from surefoot.grammar.schemas.writer import further_members

Positions = frozenset[int]  # Of the values that one place in a reply may be. The root is 0.


class _Entry(NamedTuple):
    are_unique: set[bool]  # Of the arrays that it may be.
    items: list[int]
    objects: list[tuple[dict[bytes, int], list[int]]]  # The listed members, and any others.


class Sets:
    def __init__(self, root: Value) -> None:
        index = {value: at for at, value in enumerate(inner_values(root))}
        self._entries = [_entry(value, index) for value in index]

    def has_set(self, positions: Positions) -> bool:
        """Whether any array there must be one."""
        return {each for at in positions for each in self._entries[at].are_unique} == {True}

    def items(self, positions: Positions) -> Positions:
        return frozenset(item for at in positions for item in self._entries[at].items)

    def member(self, positions: Positions, key: bytes) -> Positions:
        objects = (each for at in positions for each in self._entries[at].objects)
        found = ([listed[key]] if key in listed else others for listed, others in objects)
        return frozenset().union(*found)


def _entry(value: Value, index: dict[Value, int]) -> _Entry:
    def positions(values: Iterable[Value | None]) -> list[int]:
        return [index[each] for each in values if each is not None]

    entry = _Entry(set(), [], [])
    for shape in value.choices:
        if isinstance(shape, Array):
            entry.are_unique.add(shape.is_unique)
            entry.items.extend(positions([*shape.leading, shape.others]))
        elif isinstance(shape, Object):
            listed = {spelled(key).encode(): index[each] for key, each in shape.listed.items()}
            entry.objects.append((listed, positions(each for _, each in further_members(shape))))
        elif isinstance(shape, Constant) and kind_of(shape) == "array":
            entry.are_unique.add(False)
    return entry
