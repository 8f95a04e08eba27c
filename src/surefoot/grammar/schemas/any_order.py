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
    # Further ways to write the two rests, for where it may both go on and end.
    either_way: tuple[str, str] | None = None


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
    room = "true" if others else f"bit_count_lt(_, {top})"
    whole = f"is_ones([0:{required}])" if required else "true"
    if least > required and not others:
        whole = f"and({whole}, bit_count_ge(_, {min(least, top)}))"

    name, choices = _reserve(rules), []
    rests: dict[tuple[object, ...], str] = {}
    for bit, item in enumerate([*tracked, *others]):
        if (ends := (item.before_more, item.before_end, item.either_way)) not in rests:
            ways = [(item.before_more, room, item.before_end, whole)]
            if item.either_way:
                both = f"and({room}, {whole})"
                ways.append((item.either_way[0], both, item.either_way[1], both))
            rests[ends] = _reserve(rules)
            body = " | ".join(
                f"{rules.rule(more)} {name}::_ %if {if_more} | {rules.rule(end)} %if {if_end}"
                for more, if_more, end, if_end in ways
            )
            rules.define(f"{rests[ends]}::_", body)
        state = f"set_bit({bit}) %if bit_clear({bit})" if bit < count else "_"
        choices.append(f"{rules.rule(item.start)} {rests[ends]}::{state}")
    rules.define(f"{name}::_", " | ".join(choices))
    return rules.rule(f"{name}::0x0")


def _reserve(rules: LarkRules) -> str:
    name = f"p{len(rules.bodies)}"
    rules.define(f"{name}::_", "")
    return name
