"""Where a caller gives no sampling setting, the keywords of `Llama()` do, and then the file."""

import asyncio
import pickle
from itertools import islice

import pytest

from support.replies import VISIBLE, text_of
from support.tiny_gguf import SMALL, TinyModel
from surefoot import AsyncLlama, Llama
from surefoot.errors import InvalidArgumentError

HI = [{"role": "user", "content": "Hi"}]
REPLY = {"seed": 1, "max_tokens": 40, "logit_bias": VISIBLE}


@pytest.fixture
def with_file(tmp_path_factory):
    def load(values, **options):
        metadata = {f"general.sampling.{key}": value for key, value in values.items()}
        path = tmp_path_factory.mktemp("sampling") / "model.gguf"
        return Llama(TinyModel("F32", SMALL, metadata=metadata).write(path), **options)

    return load


def replies(llm, **options):
    return [
        text_of(llm("Hi", **REPLY | options)),
        text_of(llm.create_chat_completion(HI, **REPLY | options)),
    ]


@pytest.mark.parametrize(
    ("values", "same"),
    [
        ({"temp": 1.5}, {"temperature": 1.5}),
        ({"temp": 0.0}, {"temperature": 0}),
        ({"top_k": 2}, {"top_k": 2}),
        ({"top_p": 0.25}, {"top_p": 0.25}),
        ({"min_p": 0.75}, {"min_p": 0.75}),
        ({"penalty_repeat": 3.0}, {"repeat_penalty": 3}),
        (
            {"mirostat": 2, "mirostat_tau": 2.0, "mirostat_eta": 0.5},
            {"mirostat_mode": 2, "mirostat_tau": 2, "mirostat_eta": 0.5},
        ),
        ({"sequence": "top_k;dry"}, {"temperature": 1, "top_p": 1, "min_p": 0}),
    ],
    ids=str,
)
def test_a_files_value_is_as_the_keyword(llm, with_file, values, same):
    assert replies(with_file(values)) == replies(llm, **same) != replies(llm)


def test_the_usual_values_hold_where_the_file_is_silent(llm):
    usual = {"top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1}
    assert replies(llm) == [
        replies(llm, temperature=0.8, **usual)[0],
        replies(llm, temperature=0.2, **usual)[1],
    ]


def test_the_call_beats_the_constructor_which_beats_the_file(llm, with_file):
    model = with_file({"temp": 2.0, "top_k": 3}, temperature=1.25, max_tokens=5)
    assert replies(model) == replies(llm, temperature=1.25, top_k=3)
    assert replies(model, temperature=0.8) == replies(llm, temperature=0.8, top_k=3)
    assert model("Hi", logit_bias=VISIBLE)["usage"]["completion_tokens"] == 5
    assert replies(pickle.loads(pickle.dumps(model))) == replies(model)


def test_every_way_to_sample_uses_them(llm, with_file):
    model, expected = with_file({"top_k": 1}), replies(llm, temperature=0)
    assert list(map(text_of, model.batch(["Hi", HI], **REPLY))) == expected
    assert text_of(asyncio.run(AsyncLlama(model)("Hi", **REPLY))) == expected[0]
    assert list(islice(model.generate([1]), 20)) == list(islice(llm.generate([1], temp=0), 20))
    assert {model.sample() for _ in range(20)} == {llm.sample(temp=0)}


def test_handlers_and_subclasses_get_numbers(with_file, tiny_path):
    model = with_file({"top_k": 7}, chat_handler=lambda **given: given)
    given = model.create_chat_completion(HI)
    assert (given["top_k"], given["temperature"], given["top_p"]) == (7, 0.2, 0.95)

    class Watching(Llama):
        def create_completion(self, **given):
            return given["temperature"]

    assert Watching(tiny_path)("Hi") == 0.8


def test_the_window_of_penalties(with_file):
    assert with_file({}).last_n_tokens_size == 64
    assert with_file({"penalty_last_n": 9}).last_n_tokens_size == 9
    assert with_file({"penalty_last_n": 9}, last_n_tokens_size=64).last_n_tokens_size == 64


def test_an_override_sets_one(llm, with_file):
    model = with_file({}, kv_overrides={"general.sampling.temp": 2})
    assert replies(model) == replies(llm, temperature=2)


@pytest.mark.parametrize(
    "values",
    [{"temp": "warm"}, {"xtc_probability": 0.5}, {"sequence": "temperature;top_k"}],
    ids=str,
)
def test_a_value_that_cannot_be_followed_fails_only_calls_that_need_it(llm, with_file, values):
    model, [key] = with_file(values), values
    with pytest.raises(InvalidArgumentError, match=f"general.sampling.{key}"):
        model("Hi")
    assert replies(model, temperature=1) == replies(llm, temperature=1)
