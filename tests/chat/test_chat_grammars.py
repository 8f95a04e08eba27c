"""A grammar allows what the model's template writes, and nothing that would not be a valid call."""

import codecs
import itertools
import json

import jsonschema
import numpy as np
import pytest
from chat_models import (
    FAMILIES,
    GOODS,
    HI,
    NOW,
    OSLO,
    STRING,
    TOOLS,
    WEATHER,
    WITH_TOOLS,
    Parsed,
    calling,
    load,
    parse,
    plan_of,
    prompt_of,
    render_in_transformers,
    syntax_of,
    template_of,
    tool,
)

from reliability.counted_work import assert_linear
from surefoot.chat.markers import Markers
from surefoot.chat.parsing.grammars import Grammars
from surefoot.chat.parsing.syntaxes.base import Expected
from surefoot.chat.tools.choice import choose_tools
from surefoot.errors import GrammarError
from surefoot.grammar.grammar import Grammar
from surefoot.grammar.matching import Constraints

THINKING = {"enable_thinking": True}
THINKERS = ["qwen3", "qwen3.5", "gemma4", "gpt-oss"]
PERSON = {"type": "object", "properties": {"name": STRING}, "required": ["name"]}
AS_PERSON = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON}}

AWKWARD = tool(
    "weather_2",
    "Has a name that starts as another does",
    ["tree", "code", "odd key:"],
    Any={},
    tree={"$ref": "#/$defs/tree"},
    code={"type": "string", "pattern": r"^[a-c/]\d{2}$"},
    short={"type": "string", "minLength": 2, "maxLength": 3},
    maybe={"anyOf": [{"type": "string"}, {"type": "null"}]},
    mixed={"enum": ["a", "ab", 1, True, None, [2]]},
    counts={"type": "object", "additionalProperties": {"type": "integer", "minimum": 0}},
    **{"odd key:": {"allOf": [{"$ref": "#/$defs/small"}]}},
)
AWKWARD["function"]["parameters"]["$defs"] = {
    "small": {"type": "integer", "minimum": -3, "maximum": 3},
    "tree": {"properties": {"more": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}},
}
FREE = {"type": "function", "function": {"name": "free", "parameters": {"type": "object"}}}


def reply_in_template(family, turn):
    """The text that the model was trained to write for a turn, up to its end token."""
    options = {"tools": TOOLS, **THINKING}
    prompt = render_in_transformers(template_of(family), HI, **options)
    options["add_generation_prompt"] = False
    whole = render_in_transformers(template_of(family), [*HI, turn], **options)
    assert whole.startswith(prompt)
    return whole.removeprefix(prompt)


def spoken(llm, plan, text):
    """The reply that a model would give by writing the text, or None if the grammar forbids it."""
    tokenizer = llm.core_model.tokenizer
    tokens = llm.tokenize(text, special=True)
    constraints = Constraints(tokenizer)
    whole = plan.grammar and constraints.matcher(plan.grammar, plan.end_tokens)
    guide = plan.guide and plan.guide(constraints, plan.end_tokens)
    pieces, decoder = [], codecs.getincrementaldecoder("utf-8")()
    for token in [*tokens, tokenizer.eos]:
        matcher = whole or (guide and guide.matcher)
        if matcher and matcher.masked(np.zeros(tokenizer.size, np.float32))[token] < 0:
            return None
        if token in plan.end_tokens:
            break
        if matcher:
            matcher.accept(token)
        pieces.append(tokenizer.piece(token, special=token in plan.shown_tokens))
        if guide:
            guide.push(decoder.decode(pieces[-1]))
    if plan.grammar:
        plan.grammar.check_reply(b"".join(pieces).decode())
    return parse(plan.parser, b"".join(pieces).decode())


def babble(llm, plan, seed):
    """A random reply under the grammar, with a liking for whatever closes something."""
    tokenizer = llm.core_model.tokenizer
    matcher = Constraints(tokenizer).matcher(plan.grammar, plan.end_tokens)
    liking = np.zeros(tokenizer.size, np.float32)
    liking[list(b'"]},\n')] = liking[list(tokenizer.special_tokens.values())] = 3
    # Without tokens of their own, these would hardly ever be spelled by chance.
    closers = [llm.tokenize(f"\n</parameter>\n{more}") for more in ("<parameter=", "</function>")]
    random, text, queued = np.random.default_rng(seed), b"", []
    for _ in range(3000):
        scores = matcher.masked(liking + random.gumbel(size=tokenizer.size).astype(np.float32))
        if not queued and random.random() < 0.1 and b"<parameter=" in text:
            queued = closers[random.integers(2)].copy()
        if not queued or scores[queued[0]] == -np.inf:
            queued = [int(scores.argmax())]
        if (token := queued.pop(0)) in plan.end_tokens:
            plan.grammar.check_reply(text.decode())
            return parse(plan.parser, [text.decode()])
        matcher.accept(token)
        text += tokenizer.piece(token, special=token in plan.shown_tokens)
    raise AssertionError(f"The reply does not end: {text!r}")


@pytest.mark.parametrize("family", WITH_TOOLS)
@pytest.mark.parametrize("all_control", [False, True])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_what_the_template_writes_is_allowed_and_read_back(
    family_model, family, all_control, choice
):
    llm = family_model(family, all_control)
    turns = [[GOODS], [NOW]] + ([] if family in ("llama3", "gpt-oss") else [[OSLO, NOW, OSLO]])
    for calls in turns:
        thought = "Is a < b?\nYes." if family in THINKERS else ""
        text = reply_in_template(
            family, calling(*calls, reasoning_content=thought, thinking=thought)
        )
        plan = plan_of(llm, HI, tools=TOOLS, tool_choice=choice, template_kwargs=THINKING)
        reply = spoken(llm, plan, text)
        assert reply, text
        assert (reply.content, reply.reasoning, reply.loaded_calls) == ("", thought, calls)
        assert plan.parser.has_whole_calls


@pytest.mark.parametrize("family", WITH_TOOLS)
def test_a_named_tool_allows_one_valid_call_to_it_and_nothing_else(family_model, family):
    def allows(turn):
        llm = family_model(family)
        plan = plan_of(llm, HI, tools=TOOLS, tool_choice="weather", template_kwargs=THINKING)
        return spoken(llm, plan, reply_in_template(family, turn)) is not None

    assert allows(calling(OSLO))
    assert not allows({"role": "assistant", "content": "No."})
    assert not allows(calling(NOW))
    for arguments in ({}, {"city": "Oslo", "days": 10}, {"city": "Oslo", "wind": 1}):
        assert not allows(calling(("weather", arguments)))
    if family not in ("llama3", "gpt-oss"):
        assert not allows(calling(OSLO, OSLO))


@pytest.mark.parametrize("family", [*WITH_TOOLS[1:], "phi3.5"])
@pytest.mark.parametrize("all_control", [False, True])
def test_whatever_the_grammar_allows_is_a_valid_call(family_model, family, all_control):
    llm = family_model(family, all_control)
    tools = [*TOOLS, AWKWARD, FREE]
    schemas = {each["function"]["name"]: each["function"]["parameters"] for each in tools}
    for seed, choice in enumerate(["required", "order", "free", *["weather_2"] * 4]):
        plan = plan_of(llm, HI, tools=tools, tool_choice=choice, template_kwargs=THINKING)
        reply = babble(llm, plan, seed)
        assert (reply.content, plan.parser.has_whole_calls) == ("", True)
        for name, arguments in reply.loaded_calls:
            jsonschema.validate(arguments, schemas[name])


@pytest.mark.parametrize("family", FAMILIES)
def test_whatever_a_response_format_allows_is_valid(family_model, family):
    llm = family_model(family)
    for seed in range(3):
        plan = plan_of(llm, HI, response_format=AS_PERSON, template_kwargs=THINKING)
        jsonschema.validate(json.loads(babble(llm, plan, seed).content), PERSON)


@pytest.mark.parametrize(
    ("family", "thought"),
    [
        ("qwen3", "<think>\nHm.\n</think>\n\n"),
        ("qwen3.5", "Hm.\n</think>\n\n"),
        ("gemma4", "<|channel>thought\nHm.\n<channel|>"),
        (
            "gpt-oss",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ],
)
def test_a_model_may_think_before_a_constrained_answer(family_model, family, thought):
    llm, answer = family_model(family), '{"name": "</think>"}'
    for options in ({"response_format": AS_PERSON}, {}):
        plan = plan_of(llm, HI, template_kwargs=THINKING, **options)
        assert spoken(llm, plan, thought + answer) == Parsed(answer, "Hm.")
    plan = plan_of(llm, HI, response_format=AS_PERSON, template_kwargs=THINKING)
    assert spoken(llm, plan, thought + "Ada") is None


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4"])
def test_with_reasoning_off_the_answer_starts_at_once(family_model, family):
    options = {"response_format": AS_PERSON, "template_kwargs": {"enable_thinking": False}}
    assert plan_of(family_model(family), HI, **options).grammar == Grammar.from_json_schema(PERSON)


def test_the_callers_grammar_starts_with_the_reply_unless_a_thought_is_open(family_model):
    grammar = Grammar.from_gbnf('root ::= "<think>a</think>"? ("yes" | "no")')
    llm, text = family_model("qwen3"), "<think>a</think>no"
    assert spoken(llm, plan_of(llm, HI, grammar=grammar), text) == Parsed(text)
    llm = family_model("qwen3.5")
    assert spoken(llm, plan_of(llm, HI, grammar=grammar), "Hm.</think>\nno") == Parsed("no", "Hm.")


@pytest.mark.parametrize("family", ["qwen2.5", "llama3", "mistral", "phi3.5"])
def test_with_tools_and_a_response_format_a_reply_is_either(family_model, family):
    def reply_to(text):
        llm = family_model(family)
        return spoken(llm, plan_of(llm, HI, tools=TOOLS, response_format=AS_PERSON), text)

    call = json.dumps({"name": OSLO[0], "arguments": OSLO[1]})
    if family in WITH_TOOLS:
        call = reply_in_template(family, calling(OSLO))
    assert reply_to(call).loaded_calls == [OSLO]
    for name in ("Ada", "weather", "<tool_call>"):
        assert reply_to(answer := json.dumps({"name": name})) == Parsed(answer)
    assert reply_to("Ada") is None


def test_the_generic_form_allows_text_or_valid_calls(llm):
    def reply_to(text):
        return spoken(llm, plan_of(llm, HI, tools=TOOLS), text)

    assert reply_to("Hello {you}.\n") == Parsed("Hello {you}.\n")
    assert reply_to('{"name": "clock", "arguments": {}}').loaded_calls == [NOW]
    assert reply_to('{"name": "set_alarm", "arguments": {}}') is None
    assert "order(code: string, gift?: boolean, items: [{name: string, price?: number}], " in (
        prompt_of(llm, HI, tools=TOOLS)
    )


def test_the_generic_form_holds_a_call_after_a_thought_to_its_schema(family_model):
    def reply_to(name):
        llm = family_model("smollm3")
        text = f'<think>Hm.</think>\n{{"name": "{name}", "arguments": {{}}}}'
        return spoken(llm, plan_of(llm, HI, tools=TOOLS), text)

    assert reply_to("clock") == Parsed("", "Hm.", (("clock", "{}"),))
    assert reply_to("weather") is None


@pytest.mark.parametrize("family", ["qwen3.5", "gemma4", "phi3.5"])
def test_a_schema_may_refer_to_itself(family_model, family):
    llm = family_model(family)
    node = tool("node", "", ["a"], a={"const": 1}, more={"type": "array", "items": {"$ref": "#"}})
    for seed in range(8):
        plan = plan_of(llm, HI, tools=[node], tool_choice="node")
        [(_, arguments)] = babble(llm, plan, seed).loaded_calls
        jsonschema.validate(arguments, node["function"]["parameters"])


def test_references_that_multiply_without_end_do_not_hang(family_model):
    llm = family_model("qwen3.5")
    endless = tool("f", "", a={"anyOf": [{"$ref": "#/properties/a"}] * 9 + [STRING]})
    text = "</think><tool_call><function=f><parameter=a>1</parameter></function>"
    assert spoken(llm, plan_of(llm, HI, tools=[endless]), text).loaded_calls == [("f", {"a": "1"})]


def test_the_newer_syntax_of_mistral(tmp_path):
    source = (
        "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
        "[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}"
        "{% endfor %}{% endfor %}"
    )
    llm = load(tmp_path, source, "[TOOL_CALLS] [ARGS] [THINK] [/THINK]")
    text = '[THINK]Hm.[/THINK][TOOL_CALLS]clock[ARGS]{}[TOOL_CALLS]weather[ARGS]{"city": "A"}'
    reply = spoken(llm, plan_of(llm, HI, tools=TOOLS, tool_choice="required"), text)
    assert (reply.reasoning, reply.loaded_calls) == ("Hm.", [NOW, ("weather", {"city": "A"})])


@pytest.mark.parametrize("family", ["qwen3", "qwen3.5", "gemma4", "gpt-oss", "phi3.5"])
@pytest.mark.parametrize(
    "schema", [{"type": "text"}, {"$ref": "#/nowhere"}, {"type": "array", "items": 7}, 7], ids=str
)
def test_a_faulty_schema_leaves_its_neighbours_enforced(family_model, family, schema):
    llm, odd = family_model(family), tool("odd", "", ["b"], a=schema, b={"enum": ["x"]})
    plan = plan_of(llm, HI, tools=[odd], tool_choice="odd")
    assert babble(llm, plan, 0).loaded_calls[0][1]["b"] == "x"


EXACT = tool(
    "exact",
    "",
    ["day", "id", "share"],
    day={"type": "string", "format": "date"},
    id={"enum": [1234567890123456789]},
    net={"type": "string", "format": "ipv4network"},
    share={"type": "number", "minimum": 0, "maximum": 1},
    word={"type": "string", "pattern": "^a|b$"},
)


@pytest.mark.parametrize("family", WITH_TOOLS)
def test_every_syntax_holds_arguments_to_their_schema(family_model, family):
    def reply_with(**changes):
        arguments = {"day": "2024-02-29", "id": 1234567890123456789, "share": 0.5} | changes
        turn = calling(("exact", dict(sorted(arguments.items()))))
        llm = family_model(family)
        plan = plan_of(llm, HI, tools=[EXACT], tool_choice="required", template_kwargs=THINKING)
        return spoken(llm, plan, reply_in_template(family, turn))

    assert reply_with(net="10.0.0.0/8", word="ax").loaded_calls[0][1]["id"] == 1234567890123456789
    assert reply_with(word="xb")
    for wrong in ({"day": "2023-02-29"}, {"id": 1234567890123456768}, {"word": "xax"}):
        assert reply_with(**wrong) is None
    # No grammar rules this out, and the tool can tell the model what is wrong.
    assert reply_with(net="10.0.0.1/8").loaded_calls[0][1]["net"] == "10.0.0.1/8"


def test_an_answer_is_checked_apart_from_the_thought_before_it(family_model):
    def reply_to(answer):
        llm = family_model("qwen3")
        schema = {"type": "object", "additionalProperties": {"format": "ipv4network"}}
        options = {"response_format": {"type": "json_object", "schema": schema}}
        plan = plan_of(llm, HI, template_kwargs=THINKING, **options)
        return spoken(llm, plan, f'<think>{{"a": 1, "a": 2, "b</think>\n{answer}')

    assert reply_to('{"a": 1}') == Parsed('{"a": 1}', '{"a": 1, "a": 2, "b')
    assert reply_to('{"a": 1, "a": 2}') is None
    with pytest.raises(GrammarError, match="does not fit"):
        reply_to('{"a": "10.0.0.1/8"}')


@pytest.mark.parametrize("family", ["qwen2.5", "qwen3.5", "gemma4", "phi3.5"])
def test_tools_and_their_properties_cost_work_in_proportion(family_model, family):
    llm, fresh = family_model(family), itertools.count()  # Grammars are remembered.

    def many_tools(count):
        tools = [tool(f"f{n}", str(next(fresh)), ["a"], a=STRING) for n in range(count)]
        plan_of(llm, HI, tools=tools, tool_choice="required")

    def many_properties(count):
        keys = [f"p{n}" for n in range(count)]
        wide = tool("f", str(next(fresh)), keys[::2], **{key: {"$ref": "#"} for key in keys[1::2]})
        plan_of(llm, HI, tools=[wide], tool_choice="required")

    assert_linear(many_tools, 8)
    assert_linear(many_properties, 16)


def test_tools_too_large_for_one_grammar_leave_the_small_ones_enforced(llm):
    wide = tool("wide", "", a={"enum": [f"v{n}" for n in range(50_000)]})
    syntax = syntax_of("phi3.5")
    tools = choose_tools([WEATHER, wide], "required", None, None, parallel=True)
    tokenizer = llm.core_model.tokenizer
    grammar = Grammars(Markers(tokenizer)).of_reply(syntax, Expected(tools))
    matcher = Constraints(tokenizer).matcher(grammar, [tokenizer.eos])
    assert matcher.after(['{"name": "wide", "arguments": {"b": 1}}'])
    assert not matcher.after(['{"name": "weather", "arguments": {}}'])


@pytest.mark.parametrize("family", WITH_TOOLS)
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_arguments_come_in_any_order_but_each_once(family_model, family, choice):
    def reply_to(text):
        llm = family_model(family)
        plan = plan_of(llm, HI, tools=TOOLS, tool_choice=choice, template_kwargs=THINKING)
        return spoken(llm, plan, text)

    def text_of(**arguments):
        """Gemma's template sorts the keys, so they are swapped in afterwards."""
        text = reply_in_template(family, calling(("order", arguments)))
        for key in arguments:
            text = text.replace(key, key[2:].rstrip("_"))
        return text

    items = [{"name": "n"}]
    backwards = text_of(k1speed="slow", k2items=items, k3gift=False, k4code="c")
    expected = {"speed": "slow", "items": items, "gift": False, "code": "c"}
    assert reply_to(backwards).loaded_calls == [("order", expected)]
    assert reply_to(text_of(k1gift=True, k2code="c", k3items=items, k4gift=True)) is None
    assert reply_to(text_of(k1gift=True, k2code="c")) is None


@pytest.mark.parametrize("family", WITH_TOOLS)
def test_under_auto_a_call_is_held_once_it_has_begun(family_model, family):
    def reply_to(text):
        llm = family_model(family)
        return spoken(llm, plan_of(llm, HI, tools=TOOLS, template_kwargs=THINKING), text)

    assert (
        reply_to(reply_in_template(family, calling(("weather", {"city": "A", "days": 10})))) is None
    )
    unknown = reply_to(text := reply_in_template(family, calling(("wether", {"city": "A"}))))
    # With no marker before it, that could be an answer.
    assert unknown == (Parsed(text.removesuffix("<|eot_id|>")) if family == "llama3" else None)
    prose = reply_in_template(family, {"role": "assistant", "content": "A {b} `<tool_call>` [c]"})
    assert reply_to(prose) == Parsed("A {b} `<tool_call>` [c]")


def test_a_named_subset_of_the_tools(family_model):
    def plan(mode):
        allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": "clock"}}]}
        choice = {"type": "allowed_tools", "allowed_tools": allowed}
        return plan_of(llm, HI, tools=TOOLS, tool_choice=choice)

    llm = family_model("qwen2.5")
    for mode in ("auto", "required"):
        assert plan(mode).prompt == plan_of(llm, HI, tools=TOOLS).prompt
        assert spoken(llm, plan(mode), reply_in_template("qwen2.5", calling(NOW))).calls
        assert not spoken(llm, plan(mode), reply_in_template("qwen2.5", calling(OSLO)))
        assert bool(spoken(llm, plan(mode), "No.")) == (mode == "auto")


@pytest.mark.parametrize("family", [*WITH_TOOLS[1:], "phi3.5"])
def test_a_custom_tool_gets_text_in_its_grammar(family_model, family):
    def reply_to(patch, format):
        tools = [{"type": "custom", "custom": {"name": "patch", "format": format}}]
        text = json.dumps({"name": "patch", "arguments": {"input": patch}}, ensure_ascii=False)
        if family in WITH_TOOLS:
            text = reply_in_template(family, calling(("patch", {"input": patch})))
        llm = family_model(family)
        return spoken(llm, plan_of(llm, HI, tools=tools, template_kwargs=THINKING), text)

    lark = 'start: "BEGIN" LF line+ "END" LF?\nline: "+" /(.*)/ LF\n%import common.LF'
    format = {"type": "grammar", "grammar": {"syntax": "lark", "definition": lark}}
    patch = 'BEGIN\n+say("é😀\\n")\n+\nEND'
    assert reply_to(patch, format).calls == (("patch", patch),)
    assert reply_to("BEGIN\nsay\nEND", format) is None
    assert reply_to("say", {"type": "text"}).calls == (("patch", "say"),)
