"""Varied prompts for a model to answer, so that no text has to be shipped."""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple


class Prompt(NamedTuple):
    question: str
    opening: str  # Of a document, for a model that only continues text.


_FORMS = (
    Prompt("Explain {} in detail.", "An introduction to {}\n\n"),
    Prompt("Write a story that involves {}.", "It all began with {}. That morning,"),
    Prompt("Write a Python program about {}.", '"""A program about {}."""\n\nimport'),
    Prompt(
        "Make up a maths problem about {}, and solve it step by step.",
        "A maths problem about {}, with its solution.\n\nProblem:",
    ),
    Prompt("Write a news report about {}.", "Today's news about {}\n\nOfficials said"),
    Prompt("Describe {}. Answer in {language}.", "An article in {language} about {}.\n\n{start}"),
    Prompt("Give the history of {}, with names and dates.", "The history of {} began in"),
    Prompt("Write a conversation in which two friends argue about {}.", 'On {}\n\n"I think'),
    Prompt("Write a {code} function about {}, and explain it.", "// {code} code about {}\n\n"),
    Prompt("I am new to {}. What should I do first, and what should I avoid?", "Tips on {}:\n\n1."),
    Prompt("Give ten facts about {} as JSON.", 'Facts about {}, as JSON:\n\n[{{"'),
    Prompt("Write the abstract of a research paper on {}.", "A study of {}\n\nAbstract. We"),
    Prompt("Write an email to a colleague about {}.", "Subject: {}\n\nDear"),
)
_SUBJECTS = (
    "volcanoes", "earthquakes", "the Roman Empire", "ancient Egypt", "vaccines", "the human heart",
    "inflation", "the stock market", "jazz", "opera", "black holes", "the planets", "baking bread",
    "growing rice", "sorting algorithms", "databases", "football", "chess", "contract law",
    "elections", "whales", "honeybees", "prime numbers", "probability", "railways", "sailing",
    "solar power", "batteries", "free will", "Buddhism", "learning a language", "raising children",
    "computer security", "neural networks", "oil painting", "making films", "travel in Japan",
    "travel in Brazil", "sleep", "exercise", "the French Revolution", "the Cold War", "genetics",
    "chemical reactions", "renting a flat", "starting a business", "bridges", "engines",
)  # fmt: skip
# Each with words that a text in it can begin with.
_LANGUAGES = (
    ("Chinese", "在"), ("Spanish", "En los"), ("French", "Dans les"), ("German", "In den"),
    ("Russian", "Это"), ("Japanese", "これは"), ("Portuguese", "Nos últimos"), ("Arabic", "في"),
)  # fmt: skip
_PROGRAMMING_LANGUAGES = ("JavaScript", "C++", "Java", "Rust", "Go", "TypeScript")


def prompts(seed: int, *, for_calibration: bool) -> Iterator[Prompt]:
    """Without end. Calibration has subjects of its own, so it never sees what it is judged on."""
    chance = random.Random(seed)
    subjects = _SUBJECTS[for_calibration::2]
    shuffled = (each for _ in itertools.count() for each in chance.sample(subjects, len(subjects)))
    for form, subject in zip(itertools.cycle(_FORMS), shuffled):
        language, start = chance.choice(_LANGUAGES)
        words = {"language": language, "start": start}
        words["code"] = chance.choice(_PROGRAMMING_LANGUAGES)
        yield Prompt(*(text.format(subject, **words) for text in form))
