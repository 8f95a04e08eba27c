"""Goes through nested data without recursion, so that no depth is too great."""

from collections.abc import Iterable, Iterator, Mapping


def levels_of(value: object) -> Iterator[list[object]]:
    """The value alone, then its items, then all of theirs, and so on."""
    level = [value]
    while level:
        yield level
        level = [item for each in level for item in _items(each)]


def _items(value: object) -> Iterable[object]:
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list | tuple) else ()
