"""Whatever a model writes, its reply is taken apart alike in any pieces, whole and in good time."""

import itertools
import json
import re

import hypothesis
import pytest
from chat_models import TOOLS, parse, syntax_of, tool
from hypothesis import strategies
from test_chat_parsing import SAMPLES, THINK, each_syntax, markup_of

from reliability.counted_work import assert_linear
from surefoot.chat.parsing.parser import ReplyParser
from surefoot.chat.parsing.syntaxes.base import Expected
from surefoot.chat.parsing.thinking import _STYLES
from surefoot.chat.tools.choice import choose_tools
from surefoot.grammar.grammar import Grammar

LOOSE = tool("loose", "", city={"type": ["string", "array", "object"]}, days={"$ref": "#"})
CHOICES = {
    choice: choose_tools([*TOOLS, LOOSE], choice, None, None, parallel=True)
    for choice in ("auto", "required", "none")
}
ODDMENTS = [
    *' \n\t\x00\u2028\x85"\\{}[],:<>;é', "loose", "null", "None", "NaN", "1e999", "9" * 5000,
    "\\ud800", '\\"', "[" * 300, '"name"', '"id": ', '"{}"', '"{\\"a\\": \\"\\ud800\\"}"',
    *(text for style in _STYLES for text in ("".join(style.opener), style.closer)),
]  # fmt: skip
# No syntax has these, so each can be followed through the parser.
TRACERS = [chr(code) for code in range(0x4E00, 0x4E08)]
# What is syntax whatever it holds: a call's id, and the header of one of gpt-oss's messages.
UNREPORTED = re.compile(
    r'"(id|type)"\s*:.*|\[CALL_ID\].*?\[ARGS\]|'
    r"(<\|start\|>|<\|channel\|>| to=).*?(<\|message\|>|$)",
    re.DOTALL,
)


@strategies.composite
def outputs(draw, syntax):
    """A sound reply, with parts cut, repeated and put in, or no more than a heap of parts."""
    parts = re.findall(r"<[^<>]*>|\[[A-Z_]+\]|\w+|.", SAMPLES[syntax], re.DOTALL)
    part = strategies.sampled_from([*parts, *markup_of(syntax), *ODDMENTS]) | strategies.text(
        strategies.characters(codec="utf-8", max_codepoint=0x3000), max_size=3
    )
    text = draw(strategies.sampled_from([parts, parts, parts * 2, []])).copy()
    place = strategies.integers(0, len(parts))
    edit = strategies.tuples(place, strategies.integers(0, 3), strategies.lists(part, max_size=4))
    for at, cut, added in draw(strategies.lists(edit, max_size=6)):
        text[at : at + cut] = added
    for tracer, at in zip(TRACERS, draw(strategies.lists(place, max_size=4)), strict=False):
        text.insert(at, tracer)
    text = draw(strategies.lists(part, max_size=2)) + text
    return "".join(text[: draw(strategies.none() | place)])


expectations = strategies.builds(
    lambda tools, answer, style, is_open: Expected(tools, answer, style, bool(style) and is_open),
    strategies.sampled_from([CHOICES[name] for name in ("auto", "auto", "required", "none")]),
    strategies.sampled_from([None, None, None, Grammar.json_object()]),
    strategies.sampled_from([None, *_STYLES]),
    strategies.sampled_from([False, False, False, True]),
)


def check_nothing_is_lost(syntax, expected, text, reply):
    arguments = "".join(arguments for _, arguments in reply.calls)
    said = reply.reasoning + reply.content + arguments
    said.encode()
    if expected.is_held:
        return  # A grammar would have kept the model from writing most of these.
    assert all(isinstance(json.loads(arguments), dict) for _, arguments in reply.calls)
    assert all(said.count(tracer) <= text.count(tracer) for tracer in TRACERS)
    assert all(tracer in said for tracer in TRACERS if tracer in UNREPORTED.sub("", text))
    if not reply.calls and syntax != "gpt-oss":
        if (style := expected.thinking) and text != reply.content:
            text = text.lstrip(" \n\t\r").removeprefix("".join(style.opener))
            text = text.replace(style.closer, "", 1)
        assert "".join(said.split()) == "".join(text.split())
        assert expected.thinking or reply.content == text


@each_syntax
@pytest.mark.parametrize("examples", [15, pytest.param(1500, marks=pytest.mark.full)])
def test_any_output_in_any_pieces(syntax, examples):
    @hypothesis.settings(max_examples=examples)
    @hypothesis.given(outputs(syntax), expectations, strategies.randoms(use_true_random=True))
    def check(text, expected, random):
        cuts = sorted(random.choices(range(len(text) + 1), k=random.randrange(40)))
        pieces = [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]
        whole = parse(ReplyParser(syntax_of(syntax), expected), [text])
        assert parse(ReplyParser(syntax_of(syntax), expected), pieces) == whole
        assert parse(ReplyParser(syntax_of(syntax), expected), text) == whole
        check_nothing_is_lost(syntax, expected, text, whole)

    check()


@each_syntax
@pytest.mark.parametrize(
    "stuck_at",
    ["Oslo", *(pytest.param(each, marks=pytest.mark.full) for each in ("weather", "city", None))],
)
def test_a_model_that_repeats_itself_costs_work_in_proportion(syntax, stuck_at):
    """Each call that is opened and never closed is read to the end of the reply."""
    sample = SAMPLES[syntax]
    part = sample[: stuck_at and sample.index(stuck_at)] + (
        "<|end|>" if syntax == "gpt-oss" else ""
    )
    expected = Expected(CHOICES["auto"], thinking=THINK)

    def run(count):
        reply = parse(
            ReplyParser(syntax_of(syntax), expected), re.findall("(?s).{1,24}", part * count)
        )
        assert reply.calls or syntax in ("phi3.5", "gpt-oss") or reply.content == part * count

    assert_linear(run, 24, factor=3)


@each_syntax
@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("depth", [100, 1200])
def test_deep_nesting_is_a_call_or_text(syntax, choice, depth):
    nested = "[" * depth + "]" * depth
    text = re.sub(r'(days"?[:>]\s?)2', rf"\g<1>{nested}", SAMPLES[syntax])
    expected = Expected(CHOICES[choice])
    reply = parse(ReplyParser(syntax_of(syntax), expected), [text])

    def from_a_deeper_stack(frames):
        if frames:
            return from_a_deeper_stack(frames - 1)
        return parse(ReplyParser(syntax_of(syntax), expected), re.findall("(?s).{1,99}", text))

    assert from_a_deeper_stack(200) == reply
    said = reply.content + "".join(arguments for _, arguments in reply.calls)
    assert nested in said or (syntax == "gemma4" and said.count("[") >= depth)
    assert depth > 100 or reply.calls[0][0] == "weather"
