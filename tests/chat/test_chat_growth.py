"""Preparing a chat takes work in proportion to it, and none for one that is far too long."""

import random

import pytest
from chat_models import FAMILIES, HI, STRING, load, plan_of, template_of, text_of, tool, user

from surefoot.chat import messages as checking
from surefoot.chat.picture_tags import Gallery
from surefoot.chat.templates.formatters import TemplateFormatter
from surefoot.chat.templates.sandbox.budget import Budget
from surefoot.errors import ChatTemplateError, ContextOverflowError


def steps_of(count, *, parallel):
    function = {"name": "f", "arguments": {"a": "b"}}
    calls = [{"id": f"{n:09}", "type": "function", "function": function} for n in range(count)]
    results = [{"role": "tool", "content": "Done", "tool_call_id": call["id"]} for call in calls]
    if parallel:
        return [*HI, {"role": "assistant", "content": "", "tool_calls": calls}, *results[::-1]]
    turns = ({"role": "assistant", "content": "", "tool_calls": [call]} for call in calls)
    return [*HI, *(message for pair in zip(turns, results, strict=True) for message in pair)]


@pytest.fixture
def spent(monkeypatch):
    """Gives the steps that templates have taken since it was last called."""
    budgets, make = [], Budget.__init__

    def remember(budget, variables):
        make(budget, variables)
        budgets.append(budget)

    def total():
        steps = sum(budget.spent for budget in budgets)
        budgets.clear()
        return steps

    monkeypatch.setattr(Budget, "__init__", remember)
    return total


class CountedId(str):
    comparisons = 0
    __hash__ = str.__hash__

    def __eq__(self, other):
        CountedId.comparisons += 1
        return str.__eq__(self, other)

    def __str__(self):
        return self


def test_results_find_their_calls_without_a_search():
    messages = steps_of(count := 500, parallel=True)
    for message in messages[2:]:
        message["tool_call_id"] = CountedId(message["tool_call_id"])
    CountedId.comparisons = 0
    series = checking.with_one_call_per_turn(checking.checked_messages(messages, Gallery()))
    assert CountedId.comparisons < 5 * count
    calls, results = series[1::2], series[2::2]
    assert [m["tool_calls"][0]["id"] for m in calls] == [m["tool_call_id"] for m in results]


@pytest.mark.parametrize("parallel", [False, True], ids=["in turn", "at once"])
@pytest.mark.parametrize("family", ["gemma4", "gpt-oss"])
def test_templates_that_go_through_all_pairs_of_messages(family_model, spent, family, parallel):
    llm = family_model(family)
    plan_of(llm, steps_of(130 if parallel else 65, parallel=parallel))  # The probes are made once.
    spent()
    steps = [plan_of(llm, steps_of(n, parallel=parallel)) and spent() for n in (160, 320)]
    assert steps[1] < 2.3 * steps[0]


def test_nor_does_an_irregular_conversation_cost_more(family_model, spent):
    def steps(count):
        counts = random.Random(count).choices([1, 2], k=count)
        turns = (turn for each in counts for turn in steps_of(each, parallel=True)[1:])
        plan_of(family_model("gemma4"), [*HI, *turns])
        return spent()

    steps(60)
    assert steps(400) < 5 * steps(100)


def test_the_prompt_is_still_the_templates(family_model):
    llm, messages = family_model("gemma4"), steps_of(110, parallel=False)
    template = TemplateFormatter(template_of("gemma4"), "<|im_end|>", "<|endoftext|>")
    assert text_of(llm, plan_of(llm, messages).prompt) == template(messages=messages).prompt


def test_such_a_template_that_is_unlike_its_familys_is_refused_at_once(tmp_path, spent):
    source = template_of("gemma4").replace("'response:'", "'result:'")
    llm = load(tmp_path, source, *FAMILIES["gemma4"][1:])
    assert "result:f" in text_of(llm, plan_of(llm, steps_of(90, parallel=False)).prompt)
    spent()
    with pytest.raises(ChatTemplateError, match=r"at most \d+ messages, not 2,001.* chat_format"):
        plan_of(llm, steps_of(1000, parallel=False))
    assert spent() < 200_000


HUGE = "some words " * 700_000 + "<b> " * 1_800_000


@pytest.mark.parametrize("context_length", [512, 262_144])
@pytest.mark.parametrize(
    "options",
    [
        {"messages": [user(HUGE)]},
        {"messages": [user(HUGE[:1000])] * 14_000},
        {"messages": HI, "tools": [tool("f", HUGE, a=STRING)]},
        {"messages": [*HI, {"role": "assistant", "content": HUGE}, *HI]},
    ],
    ids=["one message", "many", "a tool", "an answer"],
)
def test_what_is_far_too_long_is_never_rendered(llm, spent, options, context_length):
    with pytest.raises(ContextOverflowError, match=f"context window of {context_length}"):
        plan_of(llm, **options, context_length=context_length)
    assert spent() == 0


def test_earlier_thoughts_that_the_template_forgets_need_not_fit(family_model):
    answer = {"role": "assistant", "content": f"<think>{'Hm. ' * 50_000}</think>Yes"}
    plan = plan_of(family_model("qwen3"), [*HI, answer, *HI], context_length=64)
    assert len(plan.prompt) < 64


def test_the_library_refuses_it_so(llm, spent):
    with pytest.raises(ContextOverflowError):
        llm.create_chat_completion([user(HUGE)])
    assert spent() == 0
