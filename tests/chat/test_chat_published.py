"""Every published template: its own calls are read, and any conversation reaches it whole."""

import contextlib
import itertools
import re
from random import Random

import pytest
from chat_models import (
    BOS,
    EOS,
    TOOLS,
    calling,
    load,
    parse,
    plan_of,
    prompt_of,
    result,
    tool,
    user,
)
from published_calls import Published, names, understood

from surefoot.chat.templates.formatters import TemplateFormatter
from surefoot.errors import ChatTemplateError

# One of each kind of layout.
KINDS = [
    "GLM-4.7-Flash",
    "Kimi-K2-Thinking",
    "LFM2.5-8B-A1B",
    "deepseek-ai-DeepSeek-V3.2",
    "muse-spark",
]
UNREAD = {
    "LFM2.5-VL",  # It does not escape quotation marks, so `")` ends a string.
    "MiniMax-M3",  # Its lists and objects are nested tags.
}
# These are for speech and translation, or need variables of their own.
NO_CHAT = ("tts", "translategemma", "firefunction", "ASR")

ODD_TOOL = tool(
    "odd",
    "Has schemas that templates stumble on",
    ["a", "missing"],
    a={"anyOf": [{"type": "string"}, {"type": "null"}]},
    b={"type": ["array", "null"]},
    c={"$ref": "#/$defs/c"},
    d=True,
    e={"type": "object", "additionalProperties": True},
    f={"type": "array", "items": [{"type": "integer"}], "default": [1]},
)


def is_read(name, folder):
    published = Published(name)
    turns = list(published.turns())
    if not any(meant.calls for _, meant in turns):
        return None
    for has_control_tokens in (False, True):
        with published.model(folder, has_control_tokens=has_control_tokens) as llm:
            if any(understood(llm, text) != meant for text, meant in turns):
                return False
    return True


@pytest.mark.parametrize("name", KINDS)
def test_a_templates_own_turns_are_read(name, tmp_path):
    assert is_read(name, tmp_path)


@pytest.mark.full
def test_every_templates_own_turns_are_read(tmp_path):
    verdicts = {name: is_read(name, tmp_path) for name in names()}
    assert {name for name, verdict in verdicts.items() if verdict is False} == UNREAD
    assert sum(map(bool, verdicts.values())) >= 66


def conversation(roles):
    """C calls a tool, B says something and calls, and T is a result. Each says its own word."""
    messages = []
    for at, letter in enumerate(roles):
        word = f"word{at}w"
        if letter in "BC":
            said = f"said{at}w" if letter == "B" else ""
            messages.append(calling(("weather", {"city": word}), content=said))
        elif letter == "T":
            messages.append(result(word))
        else:
            role = {"S": "system", "D": "developer", "U": "user", "A": "assistant"}[letter]
            messages.append({"role": role, "content": word})
    return messages


def check_whole(llm, roles):
    for tools in (None, TOOLS[:1]):
        prompt = prompt_of(llm, conversation(roles), tools=tools)
        assert [at for at in range(len(roles)) if f"word{at}w" not in prompt] == [], roles
        assert not tools or "Get the weather" in prompt, roles


USUAL = ["SSU", "DSU", "SUASU", "SUS", "UU", "SUAAU", "AU", "SAU", "S", "UCTU", "SUCTSCTS", "UCU"]
USUAL += ["UACTAU", "UBTAU", "TU", "UATU", "UA", "SUCTA", "UCSTU", "SDUUAUCTUU"]


@pytest.mark.parametrize("family", ["qwen3.5", "mistral", "gemma4", "gemma2", "gpt-oss"])
def test_the_orders_of_roles_that_clients_send(family_model, family):
    for roles in USUAL:
        check_whole(family_model(family), roles)


@pytest.mark.full
@pytest.mark.parametrize("half", [0, 1])
def test_any_order_of_roles_reaches_every_template(tmp_path, half):
    orders = ["".join(each) for n in (1, 2, 3) for each in itertools.product("SUACT", repeat=n)]
    faults = {}
    for name in [name for name in names() if not any(map(name.__contains__, NO_CHAT))][half::2]:
        with Published(name).model(tmp_path, has_control_tokens=False) as llm:
            try:
                for roles in USUAL + orders:
                    check_whole(llm, roles)
                bare = {"type": "function", "function": {"name": "bare"}}
                assert "stumble" in prompt_of(llm, [user("Hi")], tools=[ODD_TOOL, bare])
            except (AssertionError, ChatTemplateError) as error:
                faults[name] = roles, str(error)[:200]
    assert not faults, "\n".join(map(str, faults.items()))


@pytest.mark.parametrize(
    "name", ["Qwen3.5-4B", "deepseek-ai-DeepSeek-V3.2", "google-gemma-4-31B-it"]
)
def test_a_late_system_message_leaves_earlier_turns_as_they_were(name, tmp_path):
    llm = Published(name).model(tmp_path, has_control_tokens=False)
    messages = conversation("SUSCTSCTSCTS")
    for message in messages[3::3]:
        message["reasoning_content"] = "Hm."
    prompts = [prompt_of(llm, messages[:end], tools=TOOLS) for end in (3, 6, 9, 12)]
    for earlier, later in itertools.pairwise(prompts):
        assert later.startswith(earlier[: earlier.rindex("word") + 5])


@pytest.mark.full
def test_a_damaged_template_gives_a_plan_or_a_templates_error(tmp_path):
    """Its markers are swapped, doubled and dropped, which gives layouts of no model."""
    random, llm = Random(0), load(tmp_path, "")
    sources = [Published(name).source for name in [*KINDS, "Qwen3.5-4B", "Kimi-K3"]]
    for _ in range(300):
        parts = re.split(r"(<[^<>\s{}'\"]+>)", random.choice(sources))
        for at in random.choices(range(1, len(parts), 2), k=random.randrange(1, 9)):
            parts[at] = random.choice(["", parts[at] * 2, random.choice(parts[1::2]), "x", "["])
        formatter = TemplateFormatter("".join(parts), EOS, BOS)
        for choice in ("auto", "required"):
            with contextlib.suppress(ChatTemplateError):
                options = {"tools": TOOLS, "tool_choice": choice, "formatter": formatter}
                plan = plan_of(llm, conversation("UBTAU"), **options)
                assert parse(plan.parser, ["<think>a</think>b"]).calls == ()
