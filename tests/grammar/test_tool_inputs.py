"""A custom tool's grammar has one language, whether raw or in a JSON string. `re` is the judge."""

import itertools
import json
import re

import numpy as np
import pytest

from surefoot.errors import GrammarError
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.inputs import input_grammar

EDITS = r"""
// Lines that each end in a line break, as in a patch.
start: "BEGIN" LF edit+ "END" LF?
?edit: "+" /(.*)/ LF -> added
     | "@" [" " path] LF   # A comment.
path.2: /(.+)/

%import common.LF
"""
SUMS = r"""
start: term ("+" term)*
term: N | "(" start ")" | "\"" "a".."c"~1..2 "\\"
%import common.INT -> N
"""
# Each with a regular expression for its language, and a text in it.
LANGUAGES = [
    ("lark", EDITS, r"BEGIN\n(\+.*\n|@( .+)?\n)+END\n?", 'BEGIN\n@ a\n+"\\n\té\x1b\n+\nEND'),
    ("lark", 'start: /[a-c]+/ "c" "x"i{2}', "[a-c]+c[xX]{2}", "accXx"),
    (
        "lark",
        'start: "a" (B | "/")\nB: "b" DIGIT\n%import common (DIGIT, WS_INLINE)\n%ignore WS_INLINE',
        r"[ \t]*a[ \t]*(b[0-9]|/)[ \t]*",
        " a\tb1 ",
    ),
    ("regex", r'^(?P<a>\d{2}|"\w)[^a-z\\]?\n$', r'(\d{2}|"\w)[^a-z\\]?\n', '"é\x7f\n'),
    ("regex", r"(?is)k.\u00e9{1,2}?", r"(?is)k.é{1,2}", "K\nÉ"),
]


def walks(walker, grammar):
    rng = np.random.default_rng(0)
    return [text for _ in range(12) if (text := walker.random_reply(grammar, rng, 100))]


def in_json(text):
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


@pytest.mark.parametrize(("syntax", "definition", "language", "example"), LANGUAGES)
def test_both_forms_have_the_language(walker, syntax, definition, language, example):
    for is_json, write, read in [(False, str, str), (True, in_json, json.loads)]:
        grammar = input_grammar(syntax, definition, in_json_string=is_json)
        assert walker.accepts(grammar, write(example))
        for at in range(len(example)):
            text = example[:at] + example[at + 1 :]
            assert walker.accepts(grammar, write(text)) == bool(re.fullmatch(language, text)), text
        for text in walks(walker, grammar):
            assert re.fullmatch(language, read(text)), text


def test_a_recursive_grammar(walker):
    raw, quoted = (input_grammar("lark", SUMS, in_json_string=each) for each in (False, True))
    assert walker.accepts(quoted, json.dumps('((1+"ab\\)+23)'))
    assert not walker.accepts(quoted, json.dumps("((1)"))
    texts = walks(walker, quoted)
    assert len(texts) > 5
    assert all(walker.accepts(raw, json.loads(text)) for text in texts)


@pytest.mark.parametrize(
    ("syntax", "definition", "text"),
    [
        ("lark", EDITS, "BEGIN\n+</\nEND"),
        ("lark", EDITS, "BEGIN\n+\nEND\n"),
        ("regex", "(?s).*", "a\n</b\n"),
        ("regex", ".*", ""),
        ("lark", 'start: "(" start ")" | /(?s).*/', "(a\n<)"),
    ],
)
def test_what_follows_the_closer_is_not_taken_for_input(walker, syntax, definition, text):
    for closer, after in itertools.product(["\n</a>", "</a>"], ["\n</call>", "+x"]):
        inner = input_grammar(syntax, definition, in_json_string=False, closer=closer)
        outer = Grammar.from_lark(f'start: "<a>" inner {json.dumps(after)}', {"inner": inner})
        assert walker.accepts(outer, f"<a>{text}{closer}{after}")
        assert not walker.accepts(outer, f"<a>{text}{after}")


@pytest.mark.parametrize(
    ("syntax", "definition", "fault"),
    [
        ("ebnf", "a", "'lark' or 'regex'"),
        ("lark", None, "must be a str"),
        ("lark", 'begin: "a"', "no rule named 'start'"),
        ("lark", 'start: "a"\n  | b', "Line 2, column 5.*'b' is not defined"),
        ("lark", 'start: ("a"', "never closed"),
        ("lark", 'start: "a', "unexpected '\"'"),
        ("lark", 'start: "a"\nstart: "b"', "defined twice"),
        ("lark", 'start: "a" | b\nb: "b" b', "'b' can never end"),
        ("lark", 'start: "a"~3..2', "runs backwards"),
        ("lark", "start: A\n%import common.A", "no common.A"),
        ("lark", "start: A\n%declare A", "only `%import common`"),
        ("lark", "start: /a(?=b)/", "look-around"),
        ("lark", "start: " + "(" * 2000, "nested too deeply"),
        ("regex", "[a-z&&[^b]]", "operations on classes"),
        ("regex", r"[^\s\S]", "no character"),
        ("regex", "a**", "nothing to repeat"),
        ("regex", "[a", "unexpected '\\['"),
        ("regex", r"\p{Nope}", "unknown class"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faults_are_named(syntax, definition, fault):
    with pytest.raises(GrammarError, match=fault):
        input_grammar(syntax, definition, in_json_string=True)
