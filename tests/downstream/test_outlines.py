"""Outlines constrains a reply with logits processors, which it builds from low-level calls."""

import re
from typing import Literal

import outlines
import pytest
from outlines.types import CFG, Regex
from pydantic import BaseModel

pytestmark = pytest.mark.full

GREEDY = {"temperature": 0, "max_tokens": 60}


class Person(BaseModel):
    name: str
    age: int


@pytest.fixture(scope="module")
def model(llama):
    return outlines.from_llamacpp(llama)


@pytest.mark.parametrize("backend", ["outlines_core", "llguidance"])
def test_json(model, backend):
    text = model("As JSON: Ada is 36 years old.", Person, backend=backend, **GREEDY)
    assert Person.model_validate_json(text) == Person(name="Ada", age=36)


def test_choice_and_streaming(model):
    question = ("What is the capital of France?", Literal["Rome", "Paris"])
    assert model(*question, **GREEDY) == "".join(model.stream(*question, **GREEDY)) == "Paris"


def test_regex_without_chat(llama):
    model = outlines.from_llamacpp(llama, chat_mode=False)
    assert re.fullmatch(r" \d{3}-\d{4}", model("Call me on", Regex(r" \d{3}-\d{4}"), **GREEDY))


def test_grammar(model):
    grammar = CFG('start: "The sum is " NUMBER "."\nNUMBER: /[0-9]{1,3}/')
    assert model("What is 2 + 2?", grammar, **GREEDY) == "The sum is 4."
