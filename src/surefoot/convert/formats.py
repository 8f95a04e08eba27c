"""The weight formats that conversion can write."""

from surefoot.errors import InvalidArgumentError

WEIGHT_FORMATS: tuple[str, ...] = ("q8_0", "f16", "bf16", "f32", "q4_0", "q5_0")
DEFAULT_FORMAT = WEIGHT_FORMATS[0]


def checked_format(name: str) -> str:
    """Return the format's lower-case name."""
    if name.lower() not in WEIGHT_FORMATS:
        raise InvalidArgumentError(
            f"Cannot convert to {name!r}; choose one of {', '.join(WEIGHT_FORMATS)}"
        )
    return name.lower()
