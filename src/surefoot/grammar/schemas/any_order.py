"""Rules for members that may come in any order, each once. Each has a bit of a parameter."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from surefoot.grammar.budget import check_choices
from surefoot.grammar.rules import LarkRules, either

MOST_TRACKED = 64  # The bits of a parameter.


class Item(NamedTuple):
    """The expressions of one member."""

    start: str
    before_more: str  # Its rest, up to the start of the next.
    before_end: str  # Its rest, and the end of them all.
    is_required: bool = False


def any_order(
    rules: LarkRules,
    listed: Sequence[Item],
    further: Sequence[Item],
    opened: Callable[[str], str],
    empty: str,
) -> str:
    """The `further` ones, and the listed ones beyond `MOST_TRACKED`, may come any number of times.

    `opened` puts in front of the members what only the first has.
    """
    ordered = sorted(listed, key=lambda item: not item.is_required)
    tracked, others = ordered[:MOST_TRACKED], [*ordered[MOST_TRACKED:], *further]
    if not tracked and not others:
        return empty
    check_choices(len(tracked) + len(others))
    required, count = sum(item.is_required for item in tracked), len(tracked)
    if_room = "" if others else f" %if bit_count_lt([0:{count}], {count})"
    if_whole = f" %if is_ones([0:{required}])" if required else ""

    name, rests = _reserve(rules), dict[tuple[str, str], str]()
    choices = []
    for bit, item in enumerate([*tracked, *others]):
        if (ends := (item.before_more, item.before_end)) not in rests:
            more, end = map(rules.rule, ends)
            rests[ends] = _reserve(rules)
            rules.define(f"{rests[ends]}::_", f"{more} {name}::_{if_room} | {end}{if_whole}")
        state = f"set_bit({bit}) %if bit_clear({bit})" if bit < count else "_"
        choices.append(f"{rules.rule(item.start)} {rests[ends]}::{state}")
    rules.define(f"{name}::_", " | ".join(choices))
    return either([opened(f"{name}::0x0"), *([] if required else [empty])])


def _reserve(rules: LarkRules) -> str:
    name = f"p{len(rules.bodies)}"
    rules.define(f"{name}::_", "")
    return name
