"""OpenAI's Responses API, through its SDK and as it is on the wire."""

import dataclasses
import json
import sys

import openai
import psutil
import pydantic
import pytest
from openai.types.responses import ResponseItemList
from response_shapes import checked, events_in, final_response, text_in, without_ids
from server_process import serving

from support.shared_data import published_template
from support.tiny_gguf import SMALL, TinyModel

PATH = "/v1/responses"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
MAPS = {"type": "namespace", "name": "maps", "description": "Places", "tools": [WEATHER]}
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": 'start: "+" /[a-z"]+/ "\\n"'},
}
THOUGHT = "<think>\nHm.\n</think>\n\n"


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    shape = dataclasses.replace(SMALL, context_length=2048)
    metadata = {"tokenizer.chat_template": published_template("Qwen-Qwen3-0.6B")}
    folder = tmp_path_factory.mktemp("responses")
    return TinyModel("F32", shape, metadata=metadata).write(folder / "qwen.gguf")


@pytest.fixture(scope="module")
def server(own_surroundings, model_path):
    with serving(model_path, "--model_alias", "qwen") as running:
        yield running


def respond(server, script, **body):
    """Whole and streamed, which must agree."""
    body = {"input": "Hi"} | body
    with server.hooks.set("script", script):
        whole = checked(server.answer(PATH, **body))
        streamed = final_response(events_in(server.post(PATH, stream=True, **body).text))
    assert without_ids(streamed) == without_ids(whole)
    return whole


def outline(response):
    return [(item["type"], text_in(item)) for item in response["output"]]


def tokens_in(server, **body):
    return server.openai.responses.input_tokens.count(**body).input_tokens


def test_it_answers_as_a_chat_does(server):
    options = {"seed": 3, "temperature": 0.9, "top_logprobs": 2}
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    chat = server.answer(
        "/v1/chat/completions", messages=messages, max_tokens=12, logprobs=True, **options
    )
    asked = {"instructions": "Be brief", "input": "Hi"}
    response = checked(server.answer(PATH, max_output_tokens=12, **asked, **options))
    [choice], [[part]] = chat["choices"], [item["content"] for item in response["output"]]
    assert part["text"] == choice["message"]["content"]
    assert part["logprobs"] == choice["logprobs"]["content"]
    usage = response["usage"]
    assert usage["input_tokens"] == chat["usage"]["prompt_tokens"] == tokens_in(server, **asked)
    billed = asked | {"instructions": "x-anthropic-billing-header: cch=1a2b;\nBe brief"}
    assert tokens_in(server, **billed) == usage["input_tokens"]
    assert usage["total_tokens"] == chat["usage"]["total_tokens"]
    assert usage["input_tokens_details"]["cached_tokens"] == usage["input_tokens"] - 1


def test_a_thought_text_and_calls(server):
    script = (
        f"{THOUGHT}I will look.\n{call('weather', city='Oslo')}\n{call('maps__weather', city='é')}"
    )
    response = respond(server, script, tools=[MAPS, {"type": "web_search"}, WEATHER])
    assert outline(response) == [
        ("reasoning", "Hm."),
        ("message", "I will look."),
        ("function_call", '{"city": "Oslo"}'),
        ("function_call", '{"city": "\\u00e9"}'),
    ]
    calls = [(item["name"], item.get("namespace")) for item in response["output"][2:]]
    assert calls == [("weather", None), ("weather", "maps")]
    assert (
        len("Hm.") <= response["usage"]["output_tokens_details"]["reasoning_tokens"] <= len(THOUGHT)
    )
    assert (response["status"], response["tools"]) == ("completed", [MAPS, WEATHER])


def test_the_sdks_helpers(server):
    class Place(pydantic.BaseModel):
        city: str

    responses = server.openai.responses
    asked = {"model": "qwen", "input": "Hi", "reasoning": {"effort": "none"}}
    with server.hooks.set("script", '{"city": "Oslo"}'):
        assert responses.parse(**asked, text_format=Place).output_parsed == Place(city="Oslo")
    with (
        server.hooks.set("script", call("Place", city="Rome")),
        responses.stream(**asked, tools=[openai.pydantic_function_tool(Place)]) as stream,
    ):
        assert stream.get_final_response().output[0].parsed_arguments == Place(city="Rome")


def test_a_format_and_a_choice_of_tool_bind_the_model(server):
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    schema |= {"additionalProperties": False}
    asked = {"input": "Hi", "reasoning": {"effort": "none"}, "seed": 1}
    text = {"format": {"type": "json_schema", "name": "a", "schema": schema}, "verbosity": "low"}
    response = checked(server.answer(PATH, text=text, **asked))
    assert (json.loads(text_in(response["output"][0])), response["text"]) == ({"a": 1}, text)

    tools = [WEATHER, MAPS | {"tools": [WEATHER | {"name": "pin", "parameters": schema}]}]
    choice = {"type": "function", "name": "pin"}
    [item] = checked(server.answer(PATH, tools=tools, tool_choice=choice, **asked))["output"]
    assert (item["namespace"], item["name"], json.loads(item["arguments"])) == (
        "maps",
        "pin",
        {"a": 1},
    )


def test_a_custom_tool(server):
    tools = [WEATHER, MAPS | {"tools": [PATCH]}]
    first = respond(server, call("maps__patch", input='+a"\n'), tools=tools)
    [item] = first["output"]
    assert outline(first) == [("custom_tool_call", '+a"\n')]
    assert (item["namespace"], item["name"], first["tools"]) == ("maps", "patch", tools)

    result = {"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "Done"}
    digit = {"type": "grammar", "syntax": "regex", "definition": "[0-9]"}
    tools.append({"type": "custom", "name": "digit", "format": digit})
    asked = {"input": [result], "previous_response_id": first["id"], "tools": tools, "seed": 1}
    asked |= {"reasoning": {"effort": "none"}, "parallel_tool_calls": False}
    allowed = [{"type": "custom", "name": "digit"}]
    for choice in (*allowed, {"type": "allowed_tools", "mode": "required", "tools": allowed}):
        [item] = checked(server.answer(PATH, tool_choice=choice, **asked))["output"]
        assert (item["name"], len(item["input"]), item["input"].isdigit()) == ("digit", 1, True)


def test_only_a_message_that_was_cut_off_is_continued(server):
    asked = {"reasoning": {"effort": "none"}}
    # Each digit is a token, both as the script writes it and as it is read back.
    cut = respond(server, "12345", max_output_tokens=3, **asked)
    rest = respond(server, "45", input=[], previous_response_id=cut["id"], **asked)
    assert outline(cut) + outline(rest) == [("message", "123"), ("message", "45")]
    assert rest["usage"]["input_tokens"] == cut["usage"]["total_tokens"]
    whole = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "12345"}]
    count = tokens_in(server, input=whole, **asked)
    assert count == tokens_in(server, previous_response_id=rest["id"], **asked)
    assert count > rest["usage"]["total_tokens"] + len("assistant")


def test_a_search_for_tools_that_the_client_runs(server):
    search = {"type": "tool_search", "execution": "client", "parameters": CITY}
    first = respond(server, call("tool_search", city="Oslo"), tools=[search])
    [item] = first["output"]
    assert (item["type"], item["arguments"]) == ("tool_search_call", {"city": "Oslo"})
    found = {"type": "tool_search_output", "call_id": item["call_id"], "tools": [MAPS]}
    asked = {"tools": [search], "previous_response_id": first["id"], "input": [found]}
    [item] = respond(server, call("maps__weather", city="Oslo"), **asked)["output"]
    assert (item["namespace"], item["name"]) == ("maps", "weather")


def test_a_thought_comes_back_in_any_of_its_forms(server):
    asked = {"tools": [WEATHER], "reasoning": {"summary": "auto"}}
    script, include = THOUGHT + call("weather", city="Oslo"), ["reasoning.encrypted_content"]
    thought, item = respond(server, script, include=include, **asked)["output"]
    assert thought["summary"] == [{"type": "summary_text", "text": "Hm."}]
    result = {"type": "function_call_output", "call_id": item["call_id"], "output": "Rain"}

    def tokens_with(*thoughts):
        items = [{"role": "user", "content": "Hi"}, *thoughts, item, result]
        return tokens_in(server, input=items, **asked)

    forms = [
        {"type": "reasoning", key: thought[key]}
        for key in ("content", "summary", "encrypted_content")
    ]
    [count] = set(map(tokens_with, [thought, *forms, {"id": thought["id"]}]))
    assert count > tokens_with() == tokens_with({"type": "reasoning", "encrypted_content": "gAAA"})


def test_logprobs_are_those_of_the_text(server):
    script = f"{THOUGHT}Oh é\n{call('weather', city='Oslo')}"
    asked = {"tools": [WEATHER], "include": ["message.output_text.logprobs"]}
    [part] = respond(server, script, **asked)["output"][1]["content"]
    assert bytes(byte for each in part["logprobs"] for byte in each["bytes"]) == "Oh é".encode()


def test_replies_that_are_cut_off_or_empty(server):
    response = respond(server, f"{THOUGHT}Yes", max_output_tokens=10)
    assert (outline(response), response["max_output_tokens"]) == ([("reasoning", "Hm")], 10)
    assert response["status"] == response["output"][0]["status"] == "incomplete"
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert outline(respond(server, "")) == [("message", "")]
    assert outline(respond(server, THOUGHT)) == [("reasoning", "Hm."), ("message", "")]
    assert outline(respond(server, f"{THOUGHT}Yes", include_reasoning=False)) == [
        ("message", "Yes")
    ]


def test_a_chain_is_the_whole_conversation(server):
    responses, tools = server.openai.responses, [WEATHER]
    first = respond(server, call("weather", city="Oslo"), tools=tools, instructions="Only once")
    result = {
        "type": "function_call_output",
        "call_id": first["output"][0]["call_id"],
        "output": "Rain",
    }
    second = respond(
        server, "It rains", tools=tools, input=[result], previous_response_id=first["id"]
    )
    third = respond(server, "Yes", tools=tools, input="Sure?", previous_response_id=second["id"])
    user = [{"role": "user", "content": text} for text in ("Hi", "Sure?")]
    items = [user[0], *first["output"], result, *second["output"], user[1]]
    assert third["usage"]["input_tokens"] == tokens_in(server, input=items, tools=tools)
    cached = third["usage"]["input_tokens_details"]["cached_tokens"]
    assert cached >= second["usage"]["input_tokens"]
    assert server.http.get(f"{PATH}/{third['id']}").json() == third

    page = checked(server.http.get(f"{PATH}/{third['id']}/input_items").json(), ResponseItemList)
    listed = [
        each.to_dict() for each in responses.input_items.list(third["id"], limit=2, order="asc")
    ]
    assert listed == page["data"][::-1]
    assert tokens_in(server, input=listed, tools=tools) == third["usage"]["input_tokens"]

    responses.delete(first["id"])
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(first["id"])
    unstored = respond(server, "Yes", store=False)
    for lost, previous in ((first, third), (unstored, unstored)):
        with pytest.raises(openai.BadRequestError, match=lost["id"]) as caught:
            responses.create(model="qwen", input="And?", previous_response_id=previous["id"])
        assert caught.value.code == "previous_response_not_found"


def test_a_conversation_that_is_too_long(server):
    turns = [{"role": role, "content": "1" * 300} for role in ("user", "assistant") * 4]
    asked = {"input": [*turns, {"role": "user", "content": "Half \ud83d"}]}
    error = server.http.post(PATH, content=json.dumps(asked | {"stream": True})).json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert 'truncation: "auto"' in error["message"]
    asked["input"][-1]["content"] = "Hi"
    assert respond(server, "Yes", truncation="auto", **asked)["usage"]["input_tokens"] < 2048


def _item(**fields):
    return {"input": [fields]}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": []}, "no input"),
        ({"input": [5]}, "Bad input.0: each item must be an object"),
        ({"input": [{"id": "a"}] * 32769}, "at most 32768 items"),
        ({"background": True}, "background is not supported"),
        ({"conversation": "conv_1"}, "send previous_response_id"),
        ({"prompt": {"id": "pmpt_1"}}, "no stored prompts"),
        ({"context_management": [{"type": "compaction"}]}, "context_management is not supported"),
        ({"prompt_cache_options": {"prewarm": True}}, "prewarm is not supported"),
        ({"messages": [{}]}, "send input"),
        ({"response_format": {"type": "json_object"}}, "use text.format"),
        ({"n": 2}, "a request for each reply"),
        ({"max_output_tokens": 0}, "Bad max_output_tokens"),
        ({"keep_alive": "soon"}, "Bad keep_alive"),
        ({"text": {"format": {"type": "json_schema"}}}, "needs a schema"),
        (_item(role="robot", content="Hi"), "Bad input.0.role"),
        (_item(role="user", content=[{"type": "input_file"}]), "input_file is not supported"),
        (_item(type="compaction", encrypted_content="a"), "compaction is not supported"),
        (_item(type="function_call_output", call_id="c", output=""), "No tool call was found"),
        (_item(type="item_reference", id="msg_1"), "item msg_1 was not found"),
        ({"input": [{"id": "msg_1"}] * 2}, "msg_1 twice"),
        ({"tools": [WEATHER, WEATHER]}, "Two tools are named 'weather'"),
        ({"tools": [{"type": "function", "function": WEATHER}]}, "name: Field required"),
        ({"tools": [WEATHER | {"type": "func"}]}, "type must be function"),
        ({"tools": [WEATHER | {"description": "a" * 2**20}]}, "larger than the limit"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "no tool that the server"),
        ({"tools": [WEATHER], "tool_choice": {"type": "file_search"}}, "cannot run a tool"),
        ({"tools": [WEATHER], "tool_choice": {"type": "function", "name": "x"}}, "names 'x'"),
        ({"tools": [WEATHER], "tool_choice": {"type": "allowed_tools"}}, "needs a list of tools"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(server, body, words):
    response = server.post(PATH, **{"input": "Hi", "stream": True} | body)
    assert response.status_code == (404 if "not found" in words else 400)
    assert words in response.json()["error"]["message"]


def test_routes_that_cannot_be_served(server):
    for method, path in (("POST", "compact"), ("POST", "a/cancel"), ("GET", "a?stream=true")):
        assert (
            server.http.request(method, f"{PATH}/{path}").json()["error"]["code"] == "unsupported"
        )
    assert PATH in server.http.get("/openapi.json").json()["paths"]


@pytest.mark.full
def test_a_stream_that_is_silent_and_then_fails(tmp_path):
    path = TinyModel("F32", SMALL).write(tmp_path / "model.gguf")

    def lose_the_model(weights):
        TinyModel(weights, SMALL).write(tmp_path / "other.gguf").replace(path)
        psutil.Process(server.health()["pid"]).kill()

    quick_pings = (
        "import sys, surefoot.cli as cli, surefoot.server.protocols.streaming as streaming;"
        "streaming._PING_SECONDS = 0.05; sys.exit(cli.main())"
    )
    command = (sys.executable, "-c", quick_pings, "serve")
    with serving(path, command=command) as server, server.hooks.set("script", "Yes" * 20):
        with server.holding(3), server.stream(PATH, input="Hi") as stream:
            pieces, text = stream.iter_text(), ""
            while text.partition("output_text.delta")[2].count("event: response.in_progress") < 2:
                text += next(pieces)
            lose_the_model("F16")
            events = events_in(text + "".join(pieces))
        failed = final_response(events)
        assert (failed["status"], failed["error"]["code"]) == ("failed", "server_error")
        assert events[-2]["message"] == failed["error"]["message"]
        assert failed["output"][0]["status"] == "incomplete"
        assert server.http.get(f"{PATH}/{failed['id']}").status_code == 404

        server.answer(PATH, input="Hi")
        with server.holding(3):
            stream = server.openai.responses.create(model="model", input="Hi", stream=True)
            next(each for each in stream if each.type == "response.output_text.delta")
            lose_the_model("F32")
            with pytest.raises(openai.APIError) as caught:
                list(stream)
        assert caught.value.message == failed["error"]["message"]
