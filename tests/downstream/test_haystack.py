import pytest
from haystack.dataclasses import ChatMessage
from haystack.tools import Tool
from haystack_integrations.components.generators.llama_cpp import LlamaCppChatGenerator

pytestmark = pytest.mark.full

WEATHER = Tool(
    name="get_weather",
    description="Gives the weather in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    function=str,
)


@pytest.fixture(scope="module")
def generator(chat_path):
    made = LlamaCppChatGenerator(chat_path, generation_kwargs={"temperature": 0, "max_tokens": 60})
    yield made
    made.close()


def test_chat(generator):
    messages, chunks = [ChatMessage.from_user("What is the capital of France?")], []
    [reply] = generator.run(messages)["replies"]
    assert "Paris" in reply.text
    generator.run(messages, streaming_callback=chunks.append)
    assert "".join(chunk.content for chunk in chunks) == reply.text


@pytest.mark.parametrize("callback", [None, lambda chunk: None], ids=["whole", "streamed"])
def test_a_round_of_tools(generator, callback):
    question = ChatMessage.from_user("What is the weather in Paris?")
    choice = {"tool_choice": {"type": "function", "function": {"name": "get_weather"}}}
    [asked] = generator.run([question], choice, tools=[WEATHER], streaming_callback=callback)[
        "replies"
    ]
    call = asked.tool_call
    assert (call.tool_name, call.arguments["city"].lower()) == ("get_weather", "paris")
    result = ChatMessage.from_tool("It is snowing in Paris.", asked.tool_call)
    [answer] = generator.run([question, asked, result], tools=[WEATHER])["replies"]
    assert "snow" in answer.text
