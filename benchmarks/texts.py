"""Texts to work on. They come with Python, so nothing is fetched."""

import random
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

_PARAGRAPHS = [" ".join(each.split()) for text in topics.values() for each in text.split("\n\n")]
_SENTENCES = "Привет, как дела? 天空为什么是蓝色的。 Ein naïves Café in Zürich. 안녕하세요 🦙\n"

SENTENCE = "Why is the sky blue by day, and red at sunset?"
PROSE = "\n\n".join(_PARAGRAPHS)[:50_000]
CODE = Path(textwrap.__file__).read_text(encoding="utf-8")
MANY_SCRIPTS = _SENTENCES * 100


def passages(count: int) -> list[str]:
    """Paragraphs of Python's manual, of the lengths that a search index holds."""
    prose = sorted({each for each in _PARAGRAPHS if 100 <= len(each) <= 800 and each[-1] == "."})
    return random.Random(0).sample(prose, count)
