"""A syntax's fixed text, as words. Models vary the white space between those."""

import re

Phrase = tuple[str, ...]

# Each stands for what differs from one call or reply to the next, and is a word of its own.
SLOTS = NAME, ID, INDEX, ARGUMENTS, ENVELOPE, CONTENT, THOUGHT = tuple(
    map(chr, range(0xF0000, 0xF0007))
)

# White space in a grammar. A model that cannot say what it wants would pad without end.
GAP = r"/[ \n]{1,4}(\n {1,16})?|\n {1,16}/?"

_SLOT = "".join(SLOTS)
_MARKER = rf"<[^<>\s{_SLOT}]+>|\[/?[A-Z][A-Z_ ]+\]|◁[^\s{_SLOT}]+?▷"
_WORD = re.compile(rf"{_MARKER}|[{_SLOT}]|(?:(?!{_MARKER})[^\s{_SLOT}])+")
_ATOM = re.compile(rf"{_MARKER}|<[^\s<>=\"{_SLOT}]+|\w+|.", re.DOTALL)


def words_of(text: str) -> Phrase:
    return tuple(_WORD.findall(text))


def need_space(before: str, after: str) -> bool:
    return before[-1:].isalnum() and after[:1].isalnum()


def appended(text: str, words: Phrase) -> str:
    for word in words:
        text += " " * need_space(text, word) + word
    return text


def is_marker(word: str) -> bool:
    return bool(re.fullmatch(_MARKER, word))


def is_markup(word: str) -> bool:
    """A marker, or the start of a tag. Neither turns up in prose by chance."""
    return is_marker(word) or (word.startswith("<") and len(word) > 3)


def shared_start(*texts: str) -> str:
    """Never part of a marker or of a word."""
    return "".join(_shared([_ATOM.findall(text) for text in texts]))


def shared_end(*texts: str) -> str:
    return "".join(_shared([_ATOM.findall(text)[::-1] for text in texts])[::-1])


def without_end(words: Phrase, end: Phrase) -> Phrase:
    return words[: -len(end)] if end and words[-len(end) :] == end else words


def distinct(*phrases: Phrase) -> tuple[Phrase, ...]:
    return tuple(dict.fromkeys(filter(None, phrases)))


def _shared(texts: list[list[str]]) -> list[str]:
    atoms = []
    for column in zip(*texts, strict=False):
        if len(set(column)) > 1:
            break
        atoms.append(column[0])
    return atoms
