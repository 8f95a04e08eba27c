"""The weight formats that conversion can write."""

from surefoot.errors import InvalidArgumentError

FLOAT_FORMATS = ("f16", "bf16", "f32")
SEARCHED_FORMATS = (
    *("q6_k", "q5_k_m", "q5_k_s", "q4_k_m", "q4_k_s", "q3_k_l", "q3_k_m", "q3_k_s", "q2_k"),
    *("iq4_xs", "iq4_nl"),
)
# In these, some tensors get more bits than the name says, and calibration helps.
MIXED_FORMATS = (*SEARCHED_FORMATS, "q5_1", "q5_0", "q4_1", "q4_0")
WEIGHT_FORMATS: tuple[str, ...] = ("q8_0", *FLOAT_FORMATS, *MIXED_FORMATS)
DEFAULT_FORMAT = WEIGHT_FORMATS[0]
_SHORT_NAMES = {"q3_k": "q3_k_m", "q4_k": "q4_k_m", "q5_k": "q5_k_m"}  # As in llama-quantize.


def full_name(name: str) -> str:
    return _SHORT_NAMES.get(name.lower(), name.lower())


def checked_format(name: str) -> str:
    """Return the format's lower-case name."""
    if full_name(name) not in WEIGHT_FORMATS:
        raise InvalidArgumentError(
            f"Cannot convert to {name!r}; choose one of {', '.join(WEIGHT_FORMATS)}"
        )
    return full_name(name)
