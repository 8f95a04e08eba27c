"""The names of a split model's files, such as `model-00001-of-00003.gguf`."""

import re

_PART = re.compile(r"(?P<stem>.*)-\d{5}(?P<tail>-of-(?P<count>\d{5})\.gguf)", re.I | re.S | re.A)


def is_part(name: str) -> bool:
    return _PART.fullmatch(name) is not None


def first_part(name: str) -> str:
    return parts_of(name)[0]


def stem_of(name: str) -> str:
    """Without the extension, or the number of a part."""
    match = _PART.fullmatch(name)
    return match["stem"] if match else re.sub(r"(?i)\.gguf$", "", name)


def parts_of(name: str) -> list[str]:
    """Every file of the model that `name` is, or is a part of."""
    if not (match := _PART.fullmatch(name)) or not (count := int(match["count"])):
        return [name]
    return [f"{match['stem']}-{number:05}{match['tail']}" for number in range(1, count + 1)]
