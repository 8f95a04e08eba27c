"""Rules for the members of an object, in any notation."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from surefoot.grammar.budget import check_choices
from surefoot.grammar.rules import Rules, either, repeated
from surefoot.grammar.schemas.document import refusal
from surefoot.grammar.schemas.shapes import Object, Value

# Keeping more optional members than this in order would slow every token.
_LONGEST_ORDERED_RUN = 500
_LONGEST_BODY = 400


class Member(NamedTuple):
    key: str
    value: str  # An expression.
    is_required: bool


class Notation(NamedTuple):
    keys: Callable[[list[str]], str]  # Any one of them, with what leads to its value.
    comma: str
    close: str  # After a member.
    close_empty: str


def listed_members(shape: Object, written: Callable[[Value], str]) -> list[Member]:
    return [
        Member(key, written(value), key in shape.required)
        for key, value in shape.listed.items()
        if value.choices
    ]


def member_rules(
    rules: Rules, shape: Object, members: Sequence[Member], further: list[str], notation: Notation
) -> str:
    """All that follows the opening: the `members` in order, then any of the `further` ones."""
    comma, close = notation.comma, notation.close
    # From here on, only optional members are counted.
    optional = len(members) - len(shape.required)
    least = max(0, shape.least - len(shape.required))
    most = None if shape.most is None else shape.most - len(shape.required)
    if most is not None and most >= optional and not further:
        most = None
    is_counted = least > 0 or most is not None
    items = list(_items(rules, members, notation, keeps_each=is_counted))
    top = least if most is None else most

    # Built backwards. For each count so far, what may start with this item or a later one.
    before = sum(not is_required for _, is_required in items)
    starts: dict[int, str] = {}
    for count in range(min(before, top) + 1) if further else ():
        if count != most:
            member = rules.rule(" | ".join(further))
            rest = repeated(member, comma, least - count, most and most - count)
            starts[count] = f"{rest} {close}"
    may_end = True
    for item, is_required in reversed(items):
        before -= not is_required
        later, starts = starts, {}
        rules.budget.spend(min(before, top))
        if not is_required:
            later = {count: rules.rule(body) for count, body in later.items()}
        for count in range(min(before, top) + 1):
            options = []
            if is_required or count != most:
                then = min(top, count + (not is_required))
                ways = [f"{comma} {later[then]}"] if then in later else []
                ways += [close] if may_end and then >= least else []
                options += [f"{item} {either(ways) if ways[1:] else ways[0]}"] if ways else []
            if not is_required and count in later:
                options.append(later[count])
            if body := " | ".join(options):
                is_plain = len(options) == 1 and len(body) < _LONGEST_BODY
                starts[count] = body if is_plain else rules.rule(body)
        may_end &= not is_required
    ways = [starts[0]] if 0 in starts else []
    ways += [notation.close_empty] if may_end and not least else []
    if not ways:
        raise refusal(f"Unsatisfiable: an object cannot have {shape.least} properties")
    return either(ways)


def may_repeat(members: Iterable[Member]) -> bool:
    return any(
        not is_required and len(run) > _LONGEST_ORDERED_RUN for is_required, run in _runs(members)
    )


def _items(
    rules: Rules, members: Sequence[Member], notation: Notation, *, keeps_each: bool
) -> Iterator[tuple[str, bool]]:
    for is_required, run in _runs(members):
        if is_required or keeps_each or len(run) <= _LONGEST_ORDERED_RUN:
            check_choices(0 if is_required else len(run))
            yield from ((f"{notation.keys([key])} {value}", is_required) for key, value, _ in run)
            continue
        by_value = defaultdict(list)
        for key, value, _ in run:
            by_value[value].append(key)
        check_choices(len(by_value))
        choices = (f"{notation.keys(keys)} {value}" for value, keys in by_value.items())
        yield repeated(rules.rule(" | ".join(choices)), notation.comma, 1, None), False


def _runs(members: Iterable[Member]) -> Iterator[tuple[bool, list[Member]]]:
    for is_required, run in itertools.groupby(members, lambda member: member.is_required):
        yield is_required, list(run)
