import pickle
from concurrent.futures import ThreadPoolExecutor

import llguidance
import numpy as np
import pytest
from grammar_walks import Walker

from support.shared_data import published_vocabulary
from support.tiny_gguf import END_OF_TEXT, SMALL, TURN_END, TURN_START, TinyModel
from surefoot.errors import GrammarError
from surefoot.grammar import matching as constraints
from surefoot.grammar.grammar import Grammar

ANY_TEXT = "root ::= .*"


def test_masking_keeps_allowed_logits_and_its_input(walker):
    logits = np.random.default_rng(0).normal(size=walker.tokenizer.size).astype(np.float32)
    logits[ord("x")] = np.inf
    before = logits.copy()
    masked = walker.matcher(Grammar.from_gbnf("root ::= [01]")).masked(logits)
    expected = np.full_like(logits, -np.inf)
    expected[list(b"01")] = logits[list(b"01")]
    np.testing.assert_array_equal(masked, expected, strict=True)
    np.testing.assert_array_equal(logits, before)


def test_end_tokens_are_allowed_exactly_when_the_grammar_may_end(walker):
    ends = {END_OF_TEXT, TURN_END, ord("1")}
    matcher = walker.constraints.matcher(Grammar.from_gbnf("root ::= [01]{1,2}"), ends)
    for allowed, is_complete in [({48}, False), ({48} | ends, False), (ends, True)]:
        assert (walker.allowed(matcher), matcher.is_complete) == (allowed, is_complete)
        matcher.accept(min(allowed))


def test_a_grammar_may_name_its_end_token(walker):
    grammar = Grammar.from_lark(f'start: "0" <[{TURN_END}]> | "1" <[{TURN_END}]> "more"')
    assert walker.allowed(walker.matcher(grammar, b"0")) == {TURN_END}
    with pytest.raises(GrammarError, match="allows no token"):
        walker.allowed(walker.matcher(grammar, b"1"))


def test_json_is_complete_at_its_closing_brace(walker):
    assert not walker.matcher(Grammar.json_object(), b'{"a": {}').is_complete
    assert walker.matcher(Grammar.json_object(), b'{"a": {}}').is_complete


def test_every_spelling_of_fixed_text_is_allowed(walker):
    [pair] = walker.tokenizer.tokenize("ab", add_bos=False, special=False)
    for grammar in (Grammar.from_gbnf('root ::= "abab"'), Grammar.from_lark('start: "abab"')):
        assert walker.allowed(walker.matcher(grammar)) == {ord("a"), pair}


def test_a_token_outside_the_grammar_raises(walker):
    with pytest.raises(GrammarError, match="cannot be held"):
        walker.matcher(Grammar.json_object(), b"[")
    with pytest.raises(GrammarError, match="cannot be held"):
        walker.matcher(Grammar.json_object(), [*b"{", TURN_END])


def test_hitting_a_limit_raises_instead_of_ending(walker, monkeypatch):
    monkeypatch.setattr(
        constraints, "limits", lambda _: llguidance.LLParserLimits(step_max_items=30)
    )
    grammar = Grammar.from_gbnf('root ::= root root | [a-z] | "(" root ")"')
    with pytest.raises(GrammarError, match="cannot be held"):
        walker.accepts(grammar, "a" * 100)


def test_nesting_and_pickling(walker):
    inner = Grammar.from_lark(
        'start: "json " a | "gbnf " b',
        {"a": Grammar.json_object(), "b": Grammar.from_gbnf('root ::= [a-z]+ "s"')},
    )
    outer = Grammar.from_lark(f"start: /(?s:.*)/ <[{TURN_START}]> a", {"a": inner})
    copy = pickle.loads(pickle.dumps(outer))
    assert (copy, hash(copy)) == (outer, hash(outer))
    for text, fits in {b'json {"a": 1}': True, b"gbnf cats": True, b"gbnf cat": False}.items():
        assert walker.accepts(copy, [*b"Hmm.\n", TURN_START, *text]) == fits


def test_user_defined_tokens_are_text_and_control_tokens_are_not(tmp_path):
    model = TinyModel("F32", SMALL)
    think, unused, long = range(SMALL.vocab_size - 3, SMALL.vocab_size)
    model.metadata["tokenizer.ggml.tokens"][think:] = ["<think>", "[PAD]", "x" * 5000]
    model.metadata["tokenizer.ggml.token_type"][think:] = [4, 5, 1]
    del model.metadata["tokenizer.ggml.merges"][-3:]
    walker = Walker(model.write(tmp_path / "m.gguf"))
    allowed = walker.allowed(walker.matcher(Grammar.from_gbnf(ANY_TEXT)))
    assert allowed & {think, unused, long, TURN_START, 0xFF, 0x80} == {think}
    assert walker.accepts(Grammar.from_gbnf('root ::= "<think>a"'), [think, *b"a"])
    named = Grammar.from_gbnf('root ::= .* <think> "a"')
    assert walker.accepts(named, [*b"x", think, *b"a"])
    assert not walker.accepts(named, [*b"x<think>a"])


def test_sentencepiece_spaces_and_bytes():
    walker = Walker(published_vocabulary("llama-spm"))
    pieces = [walker.tokenizer.piece(token) for token in range(walker.tokenizer.size)]
    for text in ("yes", " yes", "🦙"):
        starts = {
            id for id, piece in enumerate(pieces) if piece and text.encode().startswith(piece)
        }
        grammar = Grammar.from_gbnf(f'root ::= "{text}"')
        assert walker.allowed(walker.matcher(grammar)) == starts
        assert walker.accepts(grammar, [pieces.index(bytes([byte])) for byte in text.encode()])


def test_threads_share_one_vocabulary(tiny_path):
    walker, grammar = Walker(tiny_path), Grammar.json_object()

    def reply(seed):
        return walker.random_reply(grammar, np.random.default_rng(seed))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reply, range(16))) == list(map(reply, range(16)))
