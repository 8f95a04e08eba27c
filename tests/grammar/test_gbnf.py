"""GBNF means what it means to llama.cpp, whatever llguidance's lexer would make of it."""

import random

import pytest
from random_gbnf import ALPHABET, random_grammar

from support.tiny_gguf import TURN_END, TURN_START
from surefoot.errors import GrammarError
from surefoot.grammar.gbnf import lexemes
from surefoot.grammar.grammar import Grammar
from surefoot.llama_grammar import JSON_ARR_GBNF, JSON_GBNF, LIST_GBNF, LlamaGrammar

LONGEST = 4

LANGUAGES = [
    ('root ::= [a-z]+ "s" | "(" root ")"', ["cats", "((ss))"], ["cat", "(s)"]),
    ('root ::= "<" root ">" | w w "x"\nw ::= " "{0,2}', ["<    x>", "x"], ["<     x>"]),
    ('root ::= ("a" | "abc") "bd" | "(" root', ["(abd", "abcbd"], ["abc"]),
    ('# Top\nroot ::= ( # open\n  "a" |\n  "#" )\n  b # more\nb ::=\n "b"', ["ab", "#b"], ["a"]),
    ('root ::= "a"\n  | "b"\r\n  | c\r\nc ::= "c"\r\n', ["a", "b", "c"], ["ab"]),
    ('root ::= "ab"{2} [x]{ 1 , 2 } "y"{2,}', ["ababxyy", "ababxxyyy"], ["abbxyy", "ababxy"]),
    (r'root ::= "\x41\u00e9\U0001F600\t\"\\\[\]"', ['Aé😀\t"\\[]'], ["A"]),
    (r"root ::= [-+] [a-] [\]\-^] [^\n\x00-9]", ["-a]:", "+--語", "+-^a"], ["+b]a", "+a]9"]),
    ("root ::= [ぁ-ゟ]+ . [^]", ["ひら\n😀"], ["カ\na", "ひa"]),
    ('root ::= | "a"', ["", "a"], ["aa"]),
    ('root ::= "/" start Start\nstart ::= "1"\nStart ::= "2"', ["/12"], ["/11"]),
    ('root ::= root "+" n | n\nn ::= [0-9]', ["1+2+3"], ["1+"]),
    ('root ::= "x"\nroot ::= "y"', ["y"], ["x"]),
    ("root ::= " + "(" * 60 + '"a"' + ")*" * 60, ["aaa"], ["b"]),
    ('root ::= ("é" | ([b-é] | "a")) | [b-é]', ["é", "a"], ["éa"]),  # llguidance panics.
    (JSON_GBNF, ['{"a": [1, -2.5e3, "\\u00e9\\n"], "b": {}}'], ["[]", '{"a": 01}', '{"a":  1}']),
    (JSON_ARR_GBNF, ['[\n  {"a": 1},\n  2\n]', "[\n]"], ["[1]"]),
    (LIST_GBNF, ["- one\n- two\n"], ["- one", "- \n", "- a\u2028b\n"]),
]

FAULTS = {
    "": "no rule named 'root'",
    'start ::= "a"': "no rule named 'root'",
    'root ::= "a"\n  missing': "Line 2, column 3 .* 'missing' is not defined",
    'root = "a"': "expected a rule",
    'root ::= "a': "column 10 .* never closed",
    "root ::= [a": "never closed",
    'root ::= ("a"\nb ::= "b"': "never closed",
    'root ::= "a")': "expected a rule",
    'root ::= * "a"': "unexpected '\\*'",
    "root ::= 'a'": "unexpected",
    r"root ::= [\d]": r"unknown escape \\d",
    'root ::= "\\': "unknown escape",
    r'root ::= "\xZZ"': "unknown escape",
    r'root ::= "\ud83d"': "surrogate",
    r'root ::= "\U00110000"': "no such character",
    "root ::= [z-a]": "runs backwards",
    "root ::= []": "matches no character",
    'root ::= "a"{3,2}': "below the smallest",
    'root ::= "a"{}': "expected a count",
    "root ::= " + "(" * 5000: "nested too deeply",
}


def language(walker, grammar):
    """Follows every allowed token, so that those of two letters must agree with single ones."""
    spellings = {letter: list(letter.encode()) for letter in ALPHABET}
    for pair in ("aa", "ab"):
        spellings[pair] = walker.tokenizer.tokenize(pair, add_bos=False, special=False)
    verdicts, pending = {}, [("", [])]
    while pending:
        text, tokens = pending.pop()
        try:
            allowed = walker.allowed(walker.matcher(grammar, tokens))
        except GrammarError:  # A second byte that does not fit, or a rule that can never end.
            continue
        assert verdicts.setdefault(text, TURN_END in allowed) == (TURN_END in allowed)
        for more, ids in spellings.items():
            if ids[0] in allowed and len(text + more) <= LONGEST:
                pending.append((text + more, tokens + ids))
    return {text for text, is_accepted in verdicts.items() if is_accepted}


@pytest.mark.parametrize(("gbnf", "good", "bad"), LANGUAGES, ids=range(len(LANGUAGES)))
def test_notation(walker, gbnf, good, bad):
    grammar = Grammar.from_gbnf(gbnf)
    assert [text for text in good + bad if walker.accepts(grammar, text)] == good


@pytest.mark.parametrize(
    "seeds", [range(25), pytest.param(range(25, 600), marks=pytest.mark.full)], ids=["few", "many"]
)
def test_random_grammars_keep_their_language(walker, seeds):
    for seed in seeds:
        gbnf, expected = random_grammar(random.Random(seed), LONGEST)
        assert language(walker, Grammar.from_gbnf(gbnf)) == expected, gbnf


def test_a_grammar_too_complex_to_analyse_keeps_its_language(walker, monkeypatch):
    monkeypatch.setattr(lexemes, "_MOST_STEPS", 0)
    grammar = Grammar.from_gbnf('root ::= [ab]+ "b" | "é" root "è"')
    assert language(walker, grammar) == {"éabè", "ébbè"} | {
        text + "b" for text in language(walker, Grammar.from_gbnf("root ::= [ab]{1,3}"))
    }


def test_json_strings_stay_whole_lexemes():
    """One lexeme for each character would make every token of a string many times slower."""
    lark = Grammar.from_gbnf(JSON_GBNF).compiled(int).split("\\n")
    assert not [line for line in lark if line.startswith("r") and "10ffff" in line]
    assert [line for line in lark if line.startswith("L") and "10ffff" in line]


def test_a_long_chain_of_rules_does_not_overflow_the_stack(walker):
    rules = "".join(f'r{i} ::= "a" r{i + 1}? "c"\n' for i in range(900))
    assert walker.accepts(Grammar.from_gbnf(f"root ::= r0\n{rules}r900 ::= root"), "aacc")


def test_tail_recursion_has_no_limit(walker):
    grammar = Grammar.from_gbnf('root ::= item ("," root)?\nitem ::= "a" | "[" root "]"')
    assert walker.accepts(grammar, ",".join(["a", "[a]"] * 1500))


@pytest.mark.parametrize("name", ["<|im_start|>", f"<[{TURN_START}]>"])
def test_token_references(walker, name):
    grammar = Grammar.from_gbnf(f'root ::= !{name}* {name} "a"+')
    assert walker.accepts(grammar, [*b"any", TURN_START, *b"aa"])
    assert not walker.accepts(grammar, [TURN_START, TURN_START, *b"a"])
    assert not walker.accepts(grammar, [*b"<|im_start|>a"])


@pytest.mark.parametrize("name", ["<think>", "<[99999]>"])
def test_a_token_that_the_model_lacks(walker, name):
    with pytest.raises(GrammarError, match=name.strip("<[]>")):
        walker.matcher(Grammar.from_gbnf(f"root ::= {name}"))


@pytest.mark.parametrize("gbnf", FAULTS, ids=range(len(FAULTS)))
def test_faults_are_named(gbnf):
    with pytest.raises(GrammarError, match=FAULTS[gbnf]):
        LlamaGrammar.from_string(gbnf)


def test_files(walker, tmp_path):
    path = tmp_path / "windows.gbnf"
    with pytest.raises(GrammarError, match=r"windows\.gbnf.*No such file"):
        LlamaGrammar.from_file(path)
    path.write_bytes('\ufeffroot ::= "é" b # Note\r\nb ::= "b"\r\n'.encode())
    assert walker.accepts(LlamaGrammar.from_file(path).compiled, "éb")
    path.write_bytes(b"root ::= b")
    with pytest.raises(GrammarError, match=r"windows\.gbnf.*'b' is not defined"):
        LlamaGrammar.from_file(str(path))
