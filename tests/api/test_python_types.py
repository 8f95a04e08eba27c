"""Python types as a `response_format`."""

import asyncio
import dataclasses
import json
import subprocess
from typing import Literal

import pydantic
import pytest
from typing_extensions import TypedDict

from support.replies import finish_of, saying, text_of
from surefoot import AsyncLlama
from surefoot.errors import GrammarError, InvalidArgumentError
from surefoot.llama_chat_format import get_chat_completion_handler

HI = [{"role": "user", "content": "Hi"}]
ADA, ODD = '{"fullName":"Ada","age":36}', '{"fullName":"Ada","age":35}'


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(alias="fullName")
    age: int

    @pydantic.field_validator("age")
    @classmethod
    def is_even(cls, age):
        if age % 2:
            raise ValueError("the age is odd")
        return age


@dataclasses.dataclass
class Switch:
    on: bool


class Light(TypedDict):
    color: Literal["red", "green"]


def own_handler(**keywords):
    json.dumps(keywords["response_format"])
    return get_chat_completion_handler("chatml")(**keywords)


async def in_asyncio(llm, **options):
    reply = await AsyncLlama(llm).create_chat_completion(HI, **options)
    return [chunk async for chunk in reply] if options.get("stream") else reply


WAYS = {
    "whole": lambda llm, **options: llm.create_chat_completion(HI, **options),
    "stream": lambda llm, **options: list(llm.create_chat_completion(HI, stream=True, **options)),
    "batch": lambda llm, **options: llm.batch([HI], **options)[0],
    "async": lambda llm, **options: asyncio.run(in_asyncio(llm, **options)),
    "async stream": lambda llm, **options: asyncio.run(in_asyncio(llm, stream=True, **options)),
}


@pytest.fixture(params=[None, own_handler], ids=["template", "handler"])
def chatty(request, llm):
    llm.chat_format, llm.chat_handler = "chatml", request.param
    return llm


@pytest.mark.parametrize("way", WAYS)
def test_a_reply_is_plain_data_that_passes_the_validators(chatty, way):
    reply = WAYS[way](chatty, response_format=Person, logits_processor=saying(ADA))
    assert (text_of(reply), json.loads(json.dumps(reply))) == (ADA, reply)
    with pytest.raises(GrammarError, match=r"(?s)response_format=Person.*age is odd") as caught:
        WAYS[way](chatty, response_format=Person, logits_processor=saying(ODD))
    assert isinstance(caught.value.__cause__, pydantic.ValidationError)


def test_a_reply_that_is_cut_off_is_no_value(chatty):
    assert finish_of(WAYS["whole"](chatty, response_format=Person, max_tokens=3)) == "length"
    with pytest.raises(GrammarError, match=r"cut off .* raise max_tokens"):
        chatty.parse(HI, Person, max_tokens=3)


def test_parse_gives_the_instance(chatty):
    expected = Person(fullName="Ada", age=36)
    assert chatty.parse(HI, Person, logits_processor=saying(ADA)) == expected
    parsing = AsyncLlama(chatty).parse(HI, Person, logits_processor=saying(ADA))
    assert asyncio.run(parsing) == expected


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (Switch, [Switch(True), Switch(False)]),
        (Light, [{"color": "red"}, {"color": "green"}]),
        (pydantic.TypeAdapter(tuple[bool]), [(True,), (False,)]),
        (pydantic.RootModel[None], [pydantic.RootModel[None](None)]),
        (Literal["yes", "no"], ["yes", "no"]),
        (bool | None, [True, False, None]),
    ],
)
def test_a_random_model_is_held_to_any_kind_of_type(llm, kind, values):
    llm.chat_format = "chatml"
    assert llm.parse(HI, kind, seed=1, max_tokens=400) in values


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        (subprocess.Popen, {}, "response_format=Popen has no JSON schema"),
        (Switch(True), {}, "parse needs a type"),
        ({"type": "json_object"}, {}, "parse needs a type"),
        (Person, {"stream": True}, "cannot take stream"),
        (Person, {"tools": [Switch]}, "cannot take tools"),
    ],
)
def test_bad_arguments(llm, kind, options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        llm.parse(HI, kind, **options)
