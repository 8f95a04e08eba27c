"""A reply that finishes is valid, even from a random model with any settings."""

import json

import jsonschema
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support.json_schemas import SCHEMAS
from surefoot import Llama, LlamaGrammar

# A random model needs a push to close a string or a list.
CLOSERS = dict.fromkeys(b'"]},', 4.0)

samplers = st.fixed_dictionaries(
    {"seed": st.integers(0, 2**31), "temperature": st.sampled_from([0, 0.8, 5])},
    optional={
        "top_k": st.sampled_from([0, 1, 5]),
        "min_p": st.just(0.5),
        "typical_p": st.just(0.3),
        "repeat_penalty": st.just(1.5),
        "mirostat_mode": st.sampled_from([1, 2]),
        "stop": st.just(['"', "}"]),
    },
)


@pytest.fixture(scope="module")
def random_llm(tiny_path):
    with Llama(tiny_path, device="cpu") as llm:
        yield llm


def check(text, finish_reason, schema):
    assume(finish_reason != "length")
    assert finish_reason == "stop"
    jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())


@settings(max_examples=60)
@given(st.sampled_from(list(SCHEMAS)), samplers)
def test_completions(random_llm, name, sampler):
    schema, _ = SCHEMAS[name]
    grammar = LlamaGrammar.from_json_schema(json.dumps(schema))
    reply = random_llm("Hi", grammar=grammar, max_tokens=100, logit_bias=CLOSERS, **sampler)
    [choice] = reply["choices"]
    check(choice["text"], choice["finish_reason"], schema)


@settings(max_examples=60)
@given(st.sampled_from(list(SCHEMAS)), samplers)
def test_streamed_chats(random_llm, name, sampler):
    schema, _ = SCHEMAS[name]
    chunks = random_llm.create_chat_completion(
        [{"role": "user", "content": "Hi"}],
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
        stream=True,
        max_tokens=100,
        logit_bias=CLOSERS,
        **sampler,
    )
    choices = [chunk["choices"][0] for chunk in chunks]
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    check(text, choices[-1]["finish_reason"], schema)
