"""What the core is given for a response's items and tools, and what is stored of it."""

import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import ValidationError

from surefoot.server.catalog.entry import Entry
from surefoot.server.protocols.responses.bodies import ResponseBody
from surefoot.server.protocols.responses.conversation import messages_of
from surefoot.server.protocols.responses.generation import Generation
from surefoot.server.protocols.responses.items import read_item
from surefoot.server.protocols.responses.toolbox import Address, Toolbox
from surefoot.server.refusals import RefusalError
from surefoot.server.response_store import ResponseStore
from surefoot.server.settings import ModelSettings


def messages(*given):
    items = list(map(read_item, given))
    found = messages_of(items, Toolbox([]))
    assert messages_of([read_item(each.listed()) for each in items], Toolbox([])) == found
    return found


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def function(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(id, name, content):
    return said("tool", content, tool_call_id=id, name=name)


def test_the_assistants_items_are_one_turn_and_nothing_moves():
    parts = [{"type": "input_text", "text": text} for text in ("to", "day")]
    joined = [{"type": "text", "text": text} for text in ("to", "day")]
    assert messages(
        said("user", parts),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        said("assistant", [{"type": "output_text", "text": "One"}]),
        {"type": "function_call", "call_id": "a", "name": "f", "namespace": "n", "arguments": "{}"},
        said("assistant", [{"type": "refusal", "refusal": "Two"}]),
        {"type": "custom_tool_call", "call_id": "b", "name": "g", "input": "+x"},
        {"type": "function_call_output", "call_id": "a", "output": parts},
        {"type": "custom_tool_call_output", "call_id": "b", "output": []},
        said("developer", "Late"),
        said("assistant", "Par", status="incomplete"),
        said("assistant", "is"),
    ) == [
        said("user", joined),
        said("assistant", "One\n\nTwo", reasoning_content="Hm")
        | {
            "tool_calls": [
                function("a", "n__f", "{}"),
                {"id": "b", "type": "custom", "custom": {"name": "g", "input": "+x"}},
            ]
        },
        result("a", "n__f", joined),
        result("b", "g", ""),
        said("developer", "Late"),
        said("assistant", "Paris"),
    ]


def test_openais_own_tools_stay_in_a_history():
    assert messages(
        {"type": "web_search_call", "id": "w", "status": "failed", "action": {"query": "é"}},
        said("assistant", "Nothing"),
        {"type": "shell_call", "call_id": "s", "status": "completed", "action": {}},
        {"type": "shell_call_output", "call_id": "s", "output": [{"stdout": "a"}]},
    ) == [
        said(
            "assistant", "", tool_calls=[function("w", "web_search", '{"action": {"query": "é"}}')]
        ),
        result("w", "web_search", '{"status": "failed"}'),
        said("assistant", "Nothing", tool_calls=[function("s", "shell", '{"action": {}}')]),
        result("s", "shell", '{"output": [{"stdout": "a"}]}'),
    ]


def tool(name, kind="function"):
    return {"type": kind, "name": name}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "Note", "tools": list(tools)}


def toolbox(*tools):
    return Toolbox(ResponseBody(tools=list(tools)).tools)


def test_no_two_tools_share_a_name():
    box = toolbox(
        namespace("a", tool("b__c"), tool("d")), namespace("a__b", tool("c")), tool("a__b__c")
    )
    functions = [each["function"] for each in box.definitions()]
    addresses = [box.address_of(each["name"]) for each in functions]
    assert addresses == [("b__c", "a"), ("d", "a"), ("c", "a__b"), ("a__b__c", None)]
    assert functions[-1]["name"] == "a__b__c"
    assert ["Note" in each["description"] for each in functions] == [True, False, True, False]
    assert box.name_of(Address("a__d")) not in [each["name"] for each in functions]


def _allowed(mode, *tools):
    return {"type": "allowed_tools", "mode": mode, "tools": list(tools)}


def _among(mode, *tools):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(tools)}}


F, N_F, N_G = (
    {"type": kind, kind: {"name": name}}
    for kind, name in (("function", "f"), ("function", "n__f"), ("custom", "n__g"))
)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("none", "none"),
        ("required", "required"),
        (tool("f"), F),
        (tool("f") | {"namespace": "n"}, N_F),
        (tool("n.f"), N_F),
        (tool("g", "custom"), N_G),
        (_allowed("auto", tool("f"), {"type": "web_search"}), _among("auto", F)),
        (_allowed("required", tool("n", "namespace")), _among("required", N_F, N_G)),
        (_allowed("auto", {"type": "web_search"}), "none"),
    ],
)
def test_choices(given, expected):
    box = toolbox(tool("f"), namespace("n", tool("f"), tool("g", "custom")))
    assert box.choice(given) == expected


def add(store, id, previous_id=None, inputs=(), instructions=""):
    fields = {"id": id, "previous_response_id": previous_id, "instructions": instructions}
    return store.add(fields | {"tools": [], "output": [{"id": f"msg_{id}"}]}, inputs)


def kept(store, ids):
    def is_kept(id):
        try:
            return store.response(id)["id"] == id
        except RefusalError:
            return False

    return "".join(filter(is_kept, ids))


def test_a_conversation_in_use_outlasts_others():
    store = ResponseStore(10**6, 4)
    for id, previous_id in (("a", None), ("x", None), ("b", "a"), ("y", None), ("c", "b")):
        assert add(store, id, previous_id)
    assert kept(store, "abcxy") == "abcy"
    assert add(store, "d", "c")
    assert not add(store, "e", "d")
    assert [id for id, _, _ in store.turns("d")] == list("abcd")
    assert add(store, "z")
    assert kept(store, "abcdez") == "abcz"
    with pytest.raises(RefusalError, match="msg_d was not found"):
        store.items(["msg_c", "msg_d"])


def test_a_response_whose_start_went_meanwhile_is_no_shorter_conversation():
    store = ResponseStore(10**6, 1)
    for id, previous_id in (("a", None), ("x", None), ("b", "a")):
        add(store, id, previous_id)
    with pytest.raises(RefusalError, match="response a, which b follows, was not found"):
        store.turns("b")


@pytest.mark.parametrize("resends", [False, True], ids=["a chain", "a history that is resent"])
def test_memory_grows_with_what_was_said(resends):
    store, history = ResponseStore(10**9, 10**6), [{"text": f"{n:5000}"} for n in range(60)]
    tracemalloc.start()
    try:
        for n in range(len(history)):
            previous_id = str(n - 1) if n and not resends else None
            add(store, str(n), previous_id, history[0 if resends else n : n + 1], "a" * 20_000)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.8 * held < store.size < 1.5 * 5000 * len(history)
    for n in range(len(history)):
        store.delete(str(n))
    assert store.size == 0


def test_the_bound_in_bytes():
    store = ResponseStore(25_000, 100)
    for id in "abc":
        assert add(store, id, instructions=id * 10_000)
    assert not add(store, "d", instructions="d" * 25_000)
    assert (kept(store, "abcd"), store.size <= 25_000) == ("bc", True)


def test_a_conversation_cannot_outgrow_the_bound_by_repeating_itself():
    store, inputs = ResponseStore(25_000, 100), [{"text": "a" * 10_000}]
    outcomes = [add(store, id, previous, inputs) for id, previous in (("a", None), "ba", "cb")]
    assert outcomes == [True, True, False]


def variants(value):
    """With each value in turn replaced by one of another kind."""
    yield from (None, 5, "a", [], [[]], {}, {"type": []})
    if isinstance(value, dict):
        yield from (value | {key: odd} for key in value for odd in variants(value[key]))
    elif isinstance(value, list):
        for at, each in enumerate(value):
            yield from ([*value[:at], odd, *value[at + 1 :]] for odd in variants(each))


def test_odd_values_are_taken_or_refused():
    grammar = {"type": "grammar", "syntax": "regex", "definition": "a"}
    tools = [namespace("n", tool("f"), tool("g", "custom") | {"format": grammar})]
    parts = [{"type": "input_text", "text": "a"}]
    body = {
        "input": [
            said("user", parts, id="m", status="completed"),
            {"type": "reasoning", "summary": parts, "encrypted_content": "a"},
            {"type": "function_call", "call_id": "a", "name": "f", "namespace": "n"},
            {"type": "function_call_output", "call_id": "a", "output": parts},
            {"type": "tool_search_call", "call_id": "b", "arguments": {}},
            {"type": "tool_search_output", "call_id": "b", "tools": [tool("h")]},
        ],
        "tools": [*tools, {"type": "tool_search", "execution": "client"}],
        "tool_choice": _allowed("auto", tool("f") | {"namespace": "n"}),
        "text": {"format": {"type": "json_schema", "name": "a", "schema": {}}},
        "reasoning": {"effort": "low", "summary": "auto"},
    }
    entry, taken = Entry("m", Path("m"), ModelSettings(model="m")), 0
    for each in variants(body):
        with suppress(ValidationError, RefusalError):
            Generation(None, ResponseStore(0, 0), entry, ResponseBody.model_validate(each))
            taken += 1
    assert taken > 20
