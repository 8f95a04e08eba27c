"""Rules for a series in which nothing comes twice. A rule's parameter has a bit for each item."""

from surefoot.grammar.rules import LarkRules


def each_once(
    rules: LarkRules, items: list[str], comma: str, close: str, least: int, most: int | None
) -> str:
    """At least one of the items, in any order, and then the close."""
    start = rules.reserve()
    item, rest = f"{start}_item", f"{start}_rest"
    ways = (f"{each} {rest}::set_bit({at}) %if bit_clear({at})" for at, each in enumerate(items))
    rules.define(f"{item}::_", " | ".join(ways))
    top = len(items) if most is None else min(most, len(items))
    goes_on = f"{comma} {item}::_ %if bit_count_lt(_, {top})"
    rules.define(f"{rest}::_", f"{goes_on} | {close} %if bit_count_ge(_, {least})")
    return rules.define(start, f"{item}::0x0")
