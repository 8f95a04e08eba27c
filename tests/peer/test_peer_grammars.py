"""llama.cpp reads the GBNF that we write, and we hold a reply to GBNF as it does."""

import json

import jsonschema
import pytest

from support.json_schemas import SCHEMAS
from support.peer import in_peer
from surefoot import Llama, llama_grammar

pytestmark = pytest.mark.full

OWN_GRAMMARS = [
    'root ::= " " [a-z]+ "s" (", " root)? "."',
    'root ::= ( # Two to four words.\n  " " word\n){2,4} "\\x21"\nword ::= [^ \\n.,]{1,12}',
    "root ::= [ぁ-ゟ]{3} . [0-9]{2}",
]


def stock_grammars(Llama):
    from llama_cpp import llama_grammar

    return [text for name, text in vars(llama_grammar).items() if name.endswith("_GBNF")]


def greedy_replies(Llama, path, grammars, prompt, options):
    import importlib

    from_string = importlib.import_module(Llama.__module__.split(".")[0]).LlamaGrammar.from_string
    llm = Llama(path, n_ctx=512, n_gpu_layers=0, verbose=False)
    replies = [llm(prompt, grammar=from_string(g), temperature=0, **options) for g in grammars]
    return [reply["choices"][0] for reply in replies]


def test_greedy_replies_agree(smollm_f16):
    ours = [llama_grammar.JSON_GBNF, llama_grammar.JSON_ARR_GBNF, llama_grammar.LIST_GBNF]
    grammars = OWN_GRAMMARS + ours + in_peer(stock_grammars)
    arguments = (str(smollm_f16), grammars, "Some examples of pets:\n", {"max_tokens": 12})
    expected = [choice["text"] for choice in in_peer(greedy_replies, *arguments)]
    assert [choice["text"] for choice in greedy_replies(Llama, *arguments)] == expected


def test_the_peer_follows_our_conversions_of_schemas(tiny_path):
    schemas = [schema for schema, _ in SCHEMAS.values()]
    grammars = [llama_grammar.json_schema_to_gbnf(json.dumps(schema)) for schema in schemas]
    # A random model needs a push to finish, and the peer lets it write bytes that are not UTF-8.
    bias = dict.fromkeys(b'"]}', 8.0) | dict.fromkeys([*range(128, 256), 257], -100.0)
    bias |= {ord("@"): 6.0, ord("."): 4.0}  # An address cannot end without them.
    options = {"max_tokens": 300, "logit_bias": bias}
    choices = in_peer(greedy_replies, str(tiny_path), grammars, "Hi", options)
    for schema, choice in zip(schemas, choices, strict=True):
        assert choice["finish_reason"] == "stop", schema
        jsonschema.validate(json.loads(choice["text"]), schema)
