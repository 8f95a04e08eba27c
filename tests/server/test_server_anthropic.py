"""Anthropic's protocol, through the official client, which validates every reply."""

import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pydantic
import pytest
from server_process import HI, serving

from support.replies import text_of
from support.tiny_gguf import SMALL, TinyModel

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}, "note": {"type": "string"}},
    "required": ["city"],
}
WEATHER = {"name": "weather", "description": "Looks outside.", "input_schema": SCHEMA}
THINKING = {"type": "enabled", "budget_tokens": 1024}
# The grammar allows only one key, so the object cannot get a second.
HOPELESS = {"patternProperties": {"^a$": {"const": 1}}, "additionalProperties": False}
HOPELESS |= {"minProperties": 2, "maxProperties": 2}
CONTEXT = 4096
# It shows all that it is given, and thinks unless it is told not to.
TEMPLATE = """
{%- for tool in tools or [] %}{{ tool | tojson }}
{% endfor %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if not by_itself %}<think>{% if enable_thinking is false %}</think>{% endif %}{% endif %}
{%- endif %}"""


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def text(words):
    return {"type": "text", "text": words}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


@pytest.fixture(scope="module")
def server(own_surroundings, tmp_path_factory):
    metadata = {"tokenizer.chat_template": TEMPLATE, "llama.context_length": CONTEXT}
    path = TinyModel("F32", SMALL, metadata=metadata).write(tmp_path_factory.mktemp("a") / "a.gguf")
    limits = ["--max_queue", 1, "--max_body_bytes", 100_000]
    with serving(path, "--model_alias", "local", *limits, key="sesame", API_KEY="sesame") as it:
        yield it


@pytest.fixture(params=["whole", "streamed"])
def ask(request, server):
    def ask(script=None, **fields):
        if script is not None:
            with server.hooks.set("script", script):
                return ask(**fields)
        fields = {"model": "local", "messages": HI, "max_tokens": 300} | fields
        if request.param == "whole":
            return server.anthropic.messages.create(**fields)
        with server.anthropic.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return ask


def blocks(message):
    return [
        each.model_dump(exclude={"id", "signature"}, exclude_none=True) for each in message.content
    ]


def prompt_length(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def assert_same_prompt(server, theirs, ours):
    """Anthropic's request finds all of the prompt of OpenAI's in the cache."""
    length = server.answer("/v1/chat/completions", max_tokens=1, think=False, **ours)["usage"]
    usage = server.answer("/v1/messages", max_tokens=1, **{"messages": HI} | theirs)["usage"]
    assert usage["input_tokens"] <= 1
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == length["prompt_tokens"]


def test_a_reply_is_that_of_chat_completions(server, ask):
    sampling = {"seed": 4, "temperature": 0.9, "top_k": 20, "top_p": 0.9, "min_tokens": 12}
    same = {"system": "Be brief", "messages": HI, "max_tokens": 12}
    expected = server.answer("/v1/chat/completions", **same, **sampling, think=False)
    reply = ask(**same, extra_body=sampling)
    assert blocks(reply) == [text(text_of(expected))]
    assert (reply.model, reply.stop_reason, reply.usage.output_tokens) == (
        "local",
        "max_tokens",
        12,
    )
    count = server.anthropic.messages.count_tokens(model="local", system="Be brief", messages=HI)
    assert count.input_tokens == prompt_length(reply.usage) == expected["usage"]["prompt_tokens"]


def test_the_order_of_events(server):
    body = {"messages": HI, "tools": [WEATHER], "thinking": THINKING}
    with (
        server.hooks.set("script", "Hm</think>So" + call("weather", city="Oslo")),
        server.stream("/v1/messages?beta=true", **body) as response,
    ):
        found = re.findall(r"event: (.*)\ndata: (.*)\n\n", response.read().decode())
    assert response.headers["request-id"].startswith("req_")
    events = [json.loads(data) for _, data in found]
    assert [name for name, _ in found] == [event["type"] for event in events]
    steps = [(e.get("index"), e.get("delta", e).get("type", e["type"])) for e in events]
    start, stop = "content_block_start", "content_block_stop"
    assert list(dict.fromkeys(steps)) == [
        (None, "message_start"),
        *((0, each) for each in (start, "thinking_delta", "signature_delta", stop)),
        *((1, each) for each in (start, "text_delta", stop)),
        *((2, each) for each in (start, "input_json_delta", stop)),
        (None, "message_delta"),
        (None, "message_stop"),
    ]


def test_why_a_reply_ends(ask):
    def ending(script="one. two", **fields):
        reply = ask(script, **fields)
        return "".join(each.text for each in reply.content), reply.stop_reason, reply.stop_sequence

    assert ending(stop_sequences=["!"]) == ("one. two", "end_turn", None)
    assert ending(stop_sequences=["!", ". "]) == ("one", "stop_sequence", ". ")
    assert ending("one<|im_end|>two") == ("one", "end_turn", None)
    assert ending(max_tokens=2) == ("on", "max_tokens", None)
    assert ending(max_tokens=0) == ("", "max_tokens", None)
    full = [user(text("1" * (CONTEXT - 60)))]
    assert ending("a" * 99, messages=full)[1] == "model_context_window_exceeded"


def test_a_prefill_is_continued(server, ask):
    begun = {"role": "assistant", "content": [text("It is")]}
    reply = ask(" Paris", messages=[*HI, begun])
    assert blocks(reply) == [text(" Paris")]
    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nIt is"
    count = server.answer("/extras/tokenize/count", input=prompt)["count"]
    assert prompt_length(reply.usage) == count


def test_thinking(ask):
    thought = {"type": "thinking", "thinking": "Hm."}
    for thinking in (THINKING, {"type": "adaptive"}):
        reply = ask("Hm.</think>Yes", thinking=thinking, output_config={"effort": "high"})
        assert blocks(reply) == [thought, text("Yes")]
        assert 0 < reply.usage.output_tokens_details.thinking_tokens <= len("Hm.</think>")
    assert blocks(ask("Yes")) == blocks(ask("Yes", thinking={"type": "disabled"})) == [text("Yes")]
    stubborn = {"chat_template_kwargs": {"by_itself": True}}
    assert blocks(ask("<think>Unasked.</think>Yes", extra_body=stubborn)) == [text("Yes")]


def test_an_omitted_thought_returns_in_its_signature(server, ask):
    reply = ask("Hm.</think>Yes", thinking=THINKING | {"display": "omitted"})
    assert blocks(reply) == [{"type": "thinking", "thinking": ""}, text("Yes")]
    given = [each.model_dump(exclude_none=True) for each in reply.content]
    given += [{"type": "redacted_thinking", "data": "AAAA"}, given[0] | {"signature": "theirs"}]
    ours = {"role": "assistant", "content": "Yes", "reasoning_content": "Hm."}
    assert_same_prompt(
        server,
        {"messages": [*HI, {"role": "assistant", "content": given}, *HI]},
        {"messages": [*HI, ours, *HI]},
    )


def test_calls(ask):
    script = "Looking." + call("weather", city="Oslo") + call("weather", city="Rome", note="é")
    reply = ask(script, tools=[WEATHER])
    use = {"type": "tool_use", "name": "weather"}
    assert blocks(reply) == [
        text("Looking."),
        use | {"input": {"city": "Oslo"}},
        use | {"input": {"city": "Rome", "note": "é"}},
    ]
    assert (reply.stop_reason, len({each.id for each in reply.content[1:]})) == ("tool_use", 2)


@pytest.mark.parametrize(
    "choice", [{"type": "any", "disable_parallel_tool_use": True}, {"type": "tool", "name": "city"}]
)
def test_a_call_that_is_required(ask, choice):
    schema = SCHEMA | {"properties": {"city": {"const": "Oslo"}}, "additionalProperties": False}
    tools = [{"name": "city", "input_schema": schema}]
    reply = ask(tools=tools, tool_choice=choice, extra_body={"seed": 1})
    assert blocks(reply) == [{"type": "tool_use", "name": "city", "input": {"city": "Oslo"}}]


def test_a_call_that_is_cut_off_can_be_sent_back(ask):
    script = call("weather", city="Oslo", note="a long one")
    reply = ask(script, tools=[WEATHER], max_tokens=script.index("long"))
    assert (reply.stop_reason, reply.content[0].input) == ("max_tokens", {"city": "Oslo"})
    result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "is_error": True}
    history = [*HI, {"role": "assistant", "content": reply.content}, user(result)]
    assert blocks(ask("Oh", messages=history, tools=[WEATHER])) == [text("Oh")]


def test_the_tool_runner_does_without_a_thread(server):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """Looks outside."""
        return f"Rain in {city}"

    runner = server.anthropic.beta.messages.tool_runner(
        model="local", messages=HI, tools=[weather], max_tokens=99
    )
    with server.hooks.set("script", call("weather", city="Oslo")):
        asking = next(runner)
    with server.hooks.set("script", "Wet"):
        [answer] = runner
    assert (asking.stop_reason, blocks(answer)) == ("tool_use", [text("Wet")])
    assert prompt_length(answer.usage) > prompt_length(asking.usage) + len("Rain in Oslo")


def test_a_format(server):
    class Answer(pydantic.BaseModel):
        is_right: bool

    reply = server.anthropic.messages.parse(
        model="local", messages=HI, max_tokens=99, output_format=Answer, extra_body={"seed": 1}
    )
    assert isinstance(reply.parsed_output, Answer)


def test_every_block_reaches_the_prompt(server):
    def parts(*texts):
        return list(map(text, texts))

    source = {"type": "text", "media_type": "text/plain", "data": "Body"}
    document = {"type": "document", "source": source, "title": "Title", "context": "Note"}
    found = {"type": "search_result", "source": "a.md", "title": "A", "content": [text("Hit")]}
    uses = [{"type": "tool_use", "id": id, "name": "weather", "input": {"city": id}} for id in "xy"]
    results = [
        {"type": "tool_result", "tool_use_id": "x", "content": [found, text("More")]},
        {"type": "tool_result", "tool_use_id": "y", "content": "Down", "is_error": True},
    ]
    theirs = [
        user(document, text("Read it") | {"cache_control": {"type": "ephemeral"}}),
        {"role": "system", "content": "For now", "clear_at": "next_user_message"},
        {"role": "assistant", "content": [text("Looking"), uses[0]]},
        {"role": "assistant", "content": [{"type": "server_tool_use", "id": "s"}, uses[1]]},
        user(text("Hurry"), *results),
        {"role": "system", "content": "Still", "clear_at": "next_user_message"},
    ]
    calls = [{"id": id, "function": {"name": "weather", "arguments": {"city": id}}} for id in "xy"]
    ours = [
        {"role": "system", "content": parts("One", "Two")},
        {"role": "user", "content": parts("Title", "Note", "Body", "Read it")},
        {"role": "assistant", "content": "Looking", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "x", "content": parts("A", "a.md", "Hit", "More")},
        {"role": "tool", "tool_call_id": "y", "content": parts("Error:", "Down")},
        {"role": "user", "content": "Hurry"},
        {"role": "system", "content": "Still"},
    ]
    function = {"name": "weather", "description": "Looks outside.", "parameters": SCHEMA}
    assert_same_prompt(
        server,
        {"system": parts("One", "Two"), "messages": theirs, "tools": [WEATHER]},
        {"messages": ours, "tools": [{"type": "function", "function": function}]},
    )


def test_which_tools_the_model_sees(server):
    def length(*tools, messages=HI, **fields):
        body = {"messages": messages, "tools": tools, **fields}
        return server.answer("/v1/messages/count_tokens", **body)["input_tokens"]

    later = WEATHER | {"name": "later", "defer_loading": True}
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    web = {"type": "web_search_20250305", "name": "web_search"}
    one, both = length(WEATHER), length(WEATHER, later | {"defer_loading": False})
    assert length(WEATHER, tool_choice={"type": "none"}) == length(web) == length() < one < both
    assert length(WEATHER, later) == length(WEATHER, web) == one
    assert length(WEATHER, later, search) == both
    assert length(WEATHER | {"input_examples": [{"city": "Oslo"}]}) > one

    def change(kind, name):
        block = {"type": kind, "tool": {"type": "tool_reference", "name": name}}
        return [*HI, {"role": "system", "content": [block]}]

    assert length(WEATHER, later, messages=change("tool_addition", "later")) == both
    assert length(WEATHER, later, messages=change("tool_removal", "weather")) == length()
    response = server.post("/v1/messages", messages=HI, max_tokens=1, tools=[web, search])
    assert response.headers["surefoot-omitted-tools"] == "tool_search_tool, web_search"


@pytest.mark.parametrize(
    ("kind", "name", "arguments"),
    [
        ("bash_20250124", "bash", {"command": "ls"}),
        ("text_editor_20250728", "str_replace_based_edit_tool", {"command": "view", "path": "a"}),
        ("memory_20250818", "memory", {"command": "rename", "old_path": "a", "new_path": "b"}),
    ],
)
def test_a_client_tool_needs_no_schema(server, kind, name, arguments):
    body = {"tools": [{"type": kind, "name": name}], "tool_choice": {"type": "tool", "name": name}}
    with server.hooks.set("script", call(name, **arguments)):
        [use] = server.answer("/v1/messages", messages=HI, **body)["content"]
    assert (use["name"], use["input"]) == (name, arguments)


def test_claude_codes_turns_cost_only_their_new_tokens(server):
    path = {"type": "string", "maxLength": 524288}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    schema |= {"properties": {"path": path}, "required": ["path"], "additionalProperties": False}
    tools = [
        {"name": "Read", "description": "Reads a file.", "input_schema": schema},
        {"name": "ToolSearch", "input_schema": {"type": "object", "properties": {}}},
        WEATHER | {"defer_loading": True},
    ]
    cached = {"cache_control": {"type": "ephemeral"}}
    messages = [
        user(text("<system-reminder>Today</system-reminder>"), text("Read a and b") | cached),
        {"role": "system", "content": "These skills are there: none"},
    ]

    def turn(script, result):
        header = f"x-anthropic-billing-header: cc_version=2.1.{len(messages)}; cch={len(messages)};"
        with (
            server.hooks.set("script", f"Hm.</think>{script}"),
            server.anthropic.beta.messages.stream(
                model="claude-opus-4-8",
                system=[text(header), text("You are a coding agent.") | cached],
                messages=messages,
                tools=tools,
                max_tokens=32000,
                thinking={"type": "adaptive"},
                output_config={"effort": "high"},
                context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
                metadata={"user_id": "user_1"},
                betas=["claude-code-20250219", "interleaved-thinking-2025-05-14"],
            ) as stream,
        ):
            reply = stream.get_final_message()
        assert (reply.model, reply.stop_reason) == ("local", "tool_use")
        answer = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": result}
        left = {"role": "system", "content": f"Tokens left: {9000 - len(messages)}"}
        messages.extend([{"role": "assistant", "content": reply.content}, user(answer), left])
        return reply.usage

    usages = [turn(call("Read", path=name), [text("1\tprint()")]) for name in "ab"]
    usages.append(turn(call("ToolSearch"), [{"type": "tool_reference", "tool_name": "weather"}]))
    for earlier, later in itertools.pairwise(usages):
        assert later.cache_read_input_tokens > prompt_length(earlier)
    turn(call("weather", city="Oslo"), "Rain")


@pytest.mark.parametrize("joint", ["\n\n", ""])
def test_a_proxy_may_pass_the_billing_header_on(server, joint):
    system = f"x-anthropic-billing-header: cc_version=2.1.37.0d9; cch=fa690;{joint}Be brief"
    messages = [{"role": "system", "content": system}, *HI]
    assert_same_prompt(server, {"system": "Be brief"}, {"messages": messages})


def test_models(server):
    [model] = server.anthropic.models.list()
    assert (model.id, model.max_input_tokens) == ("local", CONTEXT)
    assert server.anthropic.models.retrieve("local") == model
    with pytest.raises(anthropic.NotFoundError) as caught:
        server.anthropic.models.retrieve("other")
    assert caught.value.body["error"]["type"] == "not_found_error"


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
WEB = {"type": "web_search_20250305", "name": "web_search"}
REFUSED = [
    ({"model": "gpt-4"}, 404, "not_found_error", "This server has: local"),
    ({"system": "a" * 100_000}, 413, "request_too_large", "max_body_bytes"),
    (
        {"extra_headers": {"Authorization": "Bearer no", "X-Api-Key": "no"}},
        401,
        "authentication_error",
        "API key",
    ),
    *(
        (fields, 400, "invalid_request_error", words)
        for fields, words in [
            ({"messages": []}, "messages"),
            ({"messages": [user({"type": "document", "source": IMAGE["source"]})]}, "PDFs"),
            ({"messages": [user({"type": "sound"})]}, "sound"),
            ({"tools": [{"name": "a"}]}, "input_schema"),
            ({"tools": [{"type": "computer_20250124", "name": "computer"}]}, "computer_20250124"),
            ({"tools": [WEB], "tool_choice": {"type": "any"}}, "only Anthropic's servers"),
            ({"tools": [WEATHER], "tool_choice": {"type": "tool", "name": "other"}}, "other"),
            ({"output_config": {"format": {"type": "yaml"}}}, "json_schema"),
            ({"extra_body": {"mcp_servers": [{"name": "a"}]}}, "mcp_servers"),
        ]
    ),
]


def test_errors_have_anthropics_shape(ask):
    for fields, status, kind, words in REFUSED:
        with pytest.raises(anthropic.APIStatusError, match=words) as caught:
            ask(**fields)
        body = caught.value.body
        assert (caught.value.status_code, body["type"]) == (status, "error")
        assert (body["error"]["type"], body["request_id"]) == (kind, caught.value.request_id)


def test_an_overflow_is_in_claude_codes_words(server, ask):
    messages = [user(text("1" * CONTEXT))]
    count = server.anthropic.messages.count_tokens(model="local", messages=messages).input_tokens
    words = f"prompt is too long: {count} tokens > {CONTEXT - 1} maximum"
    with pytest.raises(anthropic.BadRequestError, match=words):
        ask(messages=messages)
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        ask(messages=[user(text("1" * 90_000))])


def test_either_header_may_hold_the_key(server):
    for headers in (
        {"Authorization": "Bearer sesame", "X-Api-Key": "other"},
        {"Authorization": "Bearer other", "X-Api-Key": "sesame"},
    ):
        response = server.http.post(
            "/v1/messages/count_tokens", json={"messages": HI}, headers=headers
        )
        assert response.status_code == 200


def test_a_full_queue(server):
    body = {"model": "local", "messages": [user(text("Wait"))], "max_tokens": 1}
    with ThreadPoolExecutor(1) as client, server.holding():
        waiting = client.submit(server.anthropic.messages.create, **body)
        server.hooks.wait_until_held()
        with pytest.raises(anthropic.RateLimitError) as caught:
            server.anthropic.messages.create(**body)
    assert caught.value.body["error"]["type"] == "rate_limit_error"
    assert waiting.result().usage.output_tokens <= 1


def test_a_stream_starts_before_its_prompt_is_read(server):
    body = {"model": "local", "messages": [user(text("Slow"))], "max_tokens": 1, "stream": True}
    with server.holding():
        stream = server.anthropic.messages.create(**body)
        assert next(stream).message.usage.input_tokens > len("Slow")
    assert list(stream)[-1].type == "message_stop"


@pytest.mark.full
def test_a_long_prompt_has_pings(server):
    with server.holding(), server.stream("/v1/messages", messages=[user(text("Long"))]) as response:
        names = (line for line in response.iter_lines() if line.startswith("event: "))
        assert list(itertools.islice(names, 2)) == ["event: message_start", "event: ping"]


def test_a_failure_in_mid_stream_is_an_event(server):
    format = {"type": "json_schema", "schema": HOPELESS}
    stream = server.anthropic.messages.create(
        model="local", messages=HI, max_tokens=99, output_config={"format": format}, stream=True
    )
    assert next(stream).type == "message_start"
    with pytest.raises(anthropic.APIStatusError, match="does not fit") as caught:
        list(stream)
    assert caught.value.body["error"]["type"] == "invalid_request_error"
