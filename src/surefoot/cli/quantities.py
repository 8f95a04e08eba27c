"""Sizes and times, as a list shows them."""

from surefoot.cli.console import counted

_UNITS = (("year", 365 * 86400), ("month", 30 * 86400), ("day", 86400), ("hour", 3600))


def size(count: int) -> str:
    """In powers of 1,000, as the hub and the bars of downloads count."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.{1 if count < 100 * scale else 0}f} {unit}"
    return f"{count} B"


def duration(seconds: float) -> str:
    for unit, length in (*_UNITS, ("minute", 60)):
        if seconds >= length:
            return counted(round(seconds / length), unit)
    return counted(max(int(seconds), 0), "second")
