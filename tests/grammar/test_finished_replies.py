"""What no grammar can enforce is checked when the reply finishes, however it is delivered."""

import json
import pickle
import socket

import numpy as np
import pytest

from surefoot import Llama, LlamaGrammar
from surefoot.errors import GrammarError
from surefoot.grammar.grammar import Grammar
from surefoot.scheduler.request import Request

# The grammar allows only the first key, so the object cannot get a second.
HOPELESS = {"patternProperties": {"^a$": {"const": 1}}, "additionalProperties": False}
HOPELESS |= {"minProperties": 2, "maxProperties": 2}
NETWORK = {"type": "string", "format": "ipv4network"}
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def random_llm(tiny_path):
    with Llama(tiny_path, device="cpu") as llm:
        yield llm


def saying(text):
    remaining = list(text.encode())

    def process(_, scores):
        scores[remaining.pop(0)] = np.inf
        return scores

    return process


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_does_not_fit_raises(random_llm, stream):
    grammar = LlamaGrammar.from_json_schema(HOPELESS)
    as_json = {"type": "json_object", "schema": HOPELESS}
    with pytest.raises(GrammarError, match="not have enough properties"):
        list(random_llm("Hi", grammar=grammar, max_tokens=400, stream=stream))
    with pytest.raises(GrammarError, match="not have enough properties"):
        list(random_llm.create_chat_completion(HI, response_format=as_json, stream=stream))


def test_generate_raises_too(random_llm):
    with pytest.raises(GrammarError, match="does not fit"):
        list(random_llm.generate([1], grammar=LlamaGrammar.from_json_schema(HOPELESS)))


def test_a_reply_that_is_cut_short_is_not_judged(random_llm):
    reply = random_llm("Hi", grammar=LlamaGrammar.from_json_schema(HOPELESS), max_tokens=3)
    assert reply["choices"][0]["finish_reason"] == "length"


def test_a_format_that_no_pattern_can_ensure(random_llm):
    def reply(text):
        grammar = LlamaGrammar.from_json_schema(NETWORK)
        return random_llm("Hi", grammar=grammar, logits_processor=saying(text))["choices"][0]

    assert reply('"10.0.0.0/8"')["text"] == '"10.0.0.0/8"'
    with pytest.raises(GrammarError, match="is not a 'ipv4network'"):
        reply('"10.0.0.1/8"')


def test_a_reply_that_is_taken_over_is_judged_whole(random_llm):
    def taken_over(text):
        job = random_llm.core_model.runner.reply_job(
            Request([1], 99, grammar=Grammar.from_json_schema(NETWORK))
        )
        job.request.delivered = list(text.encode())
        job.rebuild()
        return job.finish_reason, type(job.error)

    assert taken_over('"10.0.0.0/8"') == ("stop", type(None))
    assert taken_over('"10.0.0.1/8"') == (None, GrammarError)


def test_a_copy_of_a_grammar_still_checks():
    schema = {"type": "array", "items": {"$ref": "#/$defs/a"}, "$defs": {"a": NETWORK}}
    copy = pickle.loads(pickle.dumps(Grammar.from_json_schema(schema)))
    copy.check_reply('["10.0.0.0/8"]')
    with pytest.raises(GrammarError, match=r"at \$\[0\]"):
        copy.check_reply('["10.0.0.1/8"]')


def test_a_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/a.json"
        for schema in ({"$ref": address}, {"$id": address, "items": {"$ref": "b.json"}}):
            with pytest.raises(GrammarError, match="not a place within it"):
                Grammar.from_json_schema(schema)
        Grammar.from_json_schema({"$schema": address, "type": "null"}).check_reply("null")
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_pattern_cannot_hang_the_check():
    """A `$schema` on the way must not bring back jsonschema's own search."""
    draft = "https://json-schema.org/draft/2020-12/schema"
    item = {"$schema": draft, "type": "string", "pattern": "^(a|aa)+(a|aa)+\\d$|^a+!$"}
    grammar = Grammar.from_json_schema({"type": "array", "items": item})
    with pytest.raises(GrammarError, match="backtracks too much"):
        grammar.check_reply(json.dumps(["a" * 200 + "!"]))


@pytest.mark.full
def test_references_that_multiply_cannot_hang_the_check():
    nested = {"items": {"$ref": "#"}, "type": "array"}
    grammar = Grammar.from_json_schema({"anyOf": [nested | {"minItems": 2}, nested]})
    with pytest.raises(GrammarError, match="too large"):
        grammar.check_reply("[" * 60 + "]" * 60)
