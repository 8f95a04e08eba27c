"""OpenAI's two SDKs run tool loops against a real model."""

import asyncio
import importlib
import json
import re

import openai
import pytest
from server_process import TIMEOUT_SECONDS, serving

from support.shared_data import REPOSITORY
from surefoot.errors import DownloadError
from surefoot.store import convert_model

pytestmark = pytest.mark.full

QUESTION = "What is the temperature in Oslo right now?"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "get_temperature", "description": "Get a city's temperature.", "parameters": CITY}
OPTIONS = {"model": "local", "temperature": 0}
MOST_TURNS = 4

each_mode = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def server():
    try:
        path = convert_model("HuggingFaceTB/SmolLM2-1.7B-Instruct", progress=False)
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")
    with (
        pytest.MonkeyPatch.context() as patch,
        serving(path, "--model_alias", "local", "--n_ctx", 1024, N_THREADS="2") as running,
    ):
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield running


@pytest.fixture
def agents(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    # Where the package is missing, this folder would be imported under its name.
    pytest.importorskip("agents.run", reason="Run scripts/test --full agents")
    return importlib.import_module("agents")


class Thermometer:
    def __init__(self):
        self.cities = []

    def get_temperature(self, city: str) -> str:
        """Get a city's temperature."""
        self.cities.append(city)
        return "-17 degrees Celsius"

    def check(self, answer, usages):
        """`usages` has each request's prompt tokens, and how many of them were cached."""
        assert self.cities == ["Oslo"]
        assert "17" in answer
        (first, _), (_, cached) = usages
        assert cached >= first


@each_mode
def test_chat_completions(server, streams):
    completions, thermometer, usages = server.openai.chat.completions, Thermometer(), []
    messages = [{"role": "user", "content": QUESTION}]
    asked = OPTIONS | {"messages": messages, "tools": [{"type": "function", "function": TOOL}]}
    for _ in range(MOST_TURNS):
        if streams:
            with completions.stream(**asked, stream_options={"include_usage": True}) as stream:
                reply = stream.get_final_completion()
        else:
            reply = completions.create(**asked)
        usages.append((reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens))
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            result = thermometer.get_temperature(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    thermometer.check(message.content, usages)


@each_mode
@pytest.mark.parametrize("chains", [False, True], ids=["resent", "chained"])
def test_responses(server, streams, chains):
    responses, thermometer, usages = server.openai.responses, Thermometer(), []
    asked = OPTIONS | {"tools": [{"type": "function", **TOOL}], "store": chains}
    asked["input"] = [{"role": "user", "content": QUESTION}]
    for _ in range(MOST_TURNS):
        if streams:
            with responses.stream(**asked) as stream:
                reply = stream.get_final_response()
        else:
            reply = responses.create(**asked)
        usages.append(counts_in(reply.usage))
        results = [
            {
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": thermometer.get_temperature(**json.loads(call.arguments)),
            }
            for call in reply.output
            if call.type == "function_call"
        ]
        if not results:
            break
        if chains:
            asked |= {"previous_response_id": reply.id, "input": results}
        else:
            asked["input"] += [*reply.output, *results]
    thermometer.check(reply.output_text, usages)


def counts_in(usage):
    return usage.input_tokens, usage.input_tokens_details.cached_tokens


@each_mode
@pytest.mark.parametrize("kind", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def test_the_agents_sdk(server, agents, kind, streams):
    thermometer = Thermometer()

    async def run():
        options = {"api_key": "none", "max_retries": 0, "timeout": TIMEOUT_SECONDS}
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", **options) as client:
            agent = agents.Agent(
                name="Forecaster",
                model=getattr(agents, kind)("local", client),
                model_settings=agents.ModelSettings(temperature=0, include_usage=True),
                tools=[agents.function_tool(thermometer.get_temperature)],
            )
            if not streams:
                return await agents.Runner.run(agent, QUESTION, max_turns=MOST_TURNS)
            result = agents.Runner.run_streamed(agent, QUESTION, max_turns=MOST_TURNS)
            async for _ in result.stream_events():
                pass
            return result

    result = asyncio.run(run())
    thermometer.check(result.final_output, [counts_in(each.usage) for each in result.raw_responses])


@pytest.mark.parametrize(("page", "words"), [("agents.md", "17"), ("responses.md", "Rome")])
def test_the_example_in_the_manual(server, agents, capsys, page, words):
    text = (REPOSITORY / "docs" / page).read_text("utf-8")
    [example] = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    exec(example, {"URL": server.url})
    assert words in capsys.readouterr().out
