"""Rules for items that may come in any order, each once. Each has a bit of a rule's parameter."""

from collections.abc import Sequence
from typing import NamedTuple

from surefoot.grammar.budget import check_choices
from surefoot.grammar.rules import LarkRules
from surefoot.grammar.schemas.shapes import MOST_DISTINCT


class Item(NamedTuple):
    """The expressions of one."""

    start: str
    before_more: str  # Its rest, up to the start of the next.
    before_end: str  # Its rest, and the end of them all.
    is_required: bool = False


def any_order(
    rules: LarkRules,
    listed: Sequence[Item],
    further: Sequence[Item] = (),
    least: int = 0,
    most: int | None = None,
) -> str:
    """At least one. The `further` ones, and listed ones beyond `MOST_DISTINCT`, may repeat.

    With those there is no bound on the count, and with required ones there is no upper bound.
    """
    ordered = sorted(listed, key=lambda item: not item.is_required)
    tracked, others = ordered[:MOST_DISTINCT], [*ordered[MOST_DISTINCT:], *further]
    check_choices(len(tracked) + len(others))
    required, count = sum(item.is_required for item in tracked), len(tracked)
    top = count if most is None or required else min(most, count)
    if_room = "" if others else f" %if bit_count_lt(_, {top})"
    whole = f"is_ones([0:{required}])" if required else "true"
    if least > required and not others:
        whole = f"and({whole}, bit_count_ge(_, {min(least, top)}))"

    name, rests = _reserve(rules), dict[tuple[str, str], str]()
    choices = []
    for bit, item in enumerate([*tracked, *others]):
        if (ends := (item.before_more, item.before_end)) not in rests:
            more, end = map(rules.rule, ends)
            rests[ends] = _reserve(rules)
            rules.define(f"{rests[ends]}::_", f"{more} {name}::_{if_room} | {end} %if {whole}")
        state = f"set_bit({bit}) %if bit_clear({bit})" if bit < count else "_"
        choices.append(f"{rules.rule(item.start)} {rests[ends]}::{state}")
    rules.define(f"{name}::_", " | ".join(choices))
    return rules.rule(f"{name}::0x0")


def _reserve(rules: LarkRules) -> str:
    name = f"p{len(rules.bodies)}"
    rules.define(f"{name}::_", "")
    return name
