"""Asks a vocabulary's matchers what they allow, with no model."""

import json

import numpy as np
import pytest

from surefoot.grammar.grammar import Grammar
from surefoot.grammar.matching import Constraints
from surefoot.llama_grammar import json_schema_to_gbnf
from surefoot.native.model_file import ModelFile
from surefoot.text.tokenizer import Tokenizer


def through_gbnf(schema, *options):
    return Grammar.from_gbnf(json_schema_to_gbnf(json.dumps(schema), *options))


both_routes = pytest.mark.parametrize("route", [Grammar.from_json_schema, through_gbnf])


class Walker:
    def __init__(self, path):
        self.tokenizer = Tokenizer(ModelFile(path))
        self.constraints = Constraints(self.tokenizer)
        self.end_tokens = self.tokenizer.end_tokens
        self._zeros = np.zeros(self.tokenizer.size, np.float32)

    def matcher(self, grammar, delivered=()):
        return self.constraints.matcher(grammar, self.end_tokens, delivered)

    def allowed(self, matcher):
        return set(np.flatnonzero(matcher.masked(self._zeros) == 0).tolist())

    def accepts(self, grammar, reply):
        """`reply` is text, or a list of ids."""
        if isinstance(reply, str):
            reply = self.tokenizer.tokenize(reply, add_bos=False, special=False)
        matcher = self.matcher(grammar)
        for token in [*reply, self.tokenizer.eos]:
            if matcher.masked(self._zeros)[token]:
                return False
            matcher.accept(token)
        return True

    def random_reply(self, grammar, rng, most=400):
        """None if it does not end in time. Only for the tiny vocabulary, where ids are bytes."""
        matcher, text = self.matcher(grammar), b""
        for _ in range(most):
            logits = rng.gumbel(size=self.tokenizer.size).astype(np.float32)
            logits[list(b'"]},')] += 3.5
            token = int(matcher.masked(logits).argmax())
            if token in self.end_tokens:
                return text.decode()
            matcher.accept(token)
            text += self.tokenizer.piece(token)
        return None
