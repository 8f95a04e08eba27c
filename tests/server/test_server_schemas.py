"""Both protocols give a reply that fits its schema, or an error."""

import json

import ollama
import openai
import pytest
from server_process import HI

LARGE = {"enum": [1234567890123456789]}
BOTH = {"items": {"enum": [*"abc"], "not": {"const": "b"}}, "uniqueItems": True, "minItems": 2}
# The grammar allows only one key, so the object cannot get a second.
HOPELESS = {"patternProperties": {"^a$": {"const": 1}}, "additionalProperties": False}
HOPELESS |= {"minProperties": 2, "maxProperties": 2}


def from_openai(server, schema, *, stream):
    as_json = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    reply = server.openai.chat.completions.create(
        model="chat", messages=HI, response_format=as_json, stream=stream
    )
    if not stream:
        return reply.choices[0].message.content
    return "".join(chunk.choices[0].delta.content or "" for chunk in reply)


def from_ollama(server, schema, *, stream):
    reply = server.ollama.chat("chat", HI, format=schema, stream=stream)
    return "".join(line.message.content for line in (reply if stream else [reply]))


@pytest.mark.parametrize("ask", [from_openai, from_ollama])
@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_fits_or_is_an_error(server, ask, stream):
    assert json.loads(ask(server, LARGE, stream=stream)) == LARGE["enum"][0]
    assert sorted(json.loads(ask(server, BOTH, stream=stream))) == ["a", "c"]
    with pytest.raises((openai.APIError, ollama.ResponseError), match="does not fit its JSON"):
        ask(server, HOPELESS, stream=stream)
