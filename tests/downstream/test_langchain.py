import numpy as np
import pytest
from langchain_community.chat_models import ChatLlamaCpp
from langchain_community.embeddings import LlamaCppEmbeddings
from langchain_community.llms import LlamaCpp
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool
from pydantic import BaseModel

pytestmark = pytest.mark.full

QUESTION = "What is the capital of France?"
WEATHER = "What is the weather in Paris?"


class Person(BaseModel):
    """A person named in the text."""

    name: str
    age: int


@tool
def get_weather(city: str) -> str:
    """Gives the weather in a city."""
    return f"It is snowing in {city}."


@pytest.fixture(scope="module")
def options(chat_path):
    return {"model_path": chat_path, "temperature": 0, "verbose": False}


@pytest.fixture(scope="module")
def chat(options):
    return ChatLlamaCpp(**options, n_ctx=1024, max_tokens=60)


def test_completion(options):
    llm = LlamaCpp(**options, max_tokens=12)
    text = llm.invoke("One, two, three,", stop=[" five"])
    assert text == " four,"
    assert "".join(llm.stream("One, two, three,", stop=[" five"])) == text
    assert llm.get_num_tokens("One, two, three,") == 6


def test_its_default_rope_base_leaves_the_models(options):
    usual, own = LlamaCpp(**options), LlamaCpp(**options, rope_freq_base=0, rope_freq_scale=0)
    for each in (usual, own):
        each.client.eval(each.client.tokenize(QUESTION))
    np.testing.assert_array_equal(usual.client.scores, own.client.scores)


def test_grammars(options, tmp_path):
    (path := tmp_path / "city.gbnf").write_text('root ::= " " ("Rome" | "Paris") "!"')
    for grammar in ({"grammar_path": path}, {"grammar": path.read_text()}):
        assert LlamaCpp(**options, **grammar).invoke("The capital of France is") == " Paris!"


def test_chat(chat):
    reply = chat.invoke(QUESTION)
    assert "Paris" in reply.content
    assert "".join(chunk.content for chunk in chat.stream(QUESTION)) == reply.content


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    "choice", ["get_weather", True, {"type": "function", "function": {"name": "get_weather"}}]
)
def test_tools(chat, choice, streaming):
    bound = chat.model_copy(update={"streaming": streaming}).bind_tools(
        [get_weather], tool_choice=choice
    )
    [call] = bound.invoke(WEATHER).tool_calls
    assert (call["name"], call["args"]["city"].lower()) == ("get_weather", "paris")


def test_a_tool_result_reaches_the_model(chat):
    asked = chat.bind_tools([get_weather], tool_choice="get_weather").invoke(WEATHER)
    result = ToolMessage(get_weather.invoke("Paris"), tool_call_id=asked.tool_calls[0]["id"])
    answer = chat.bind_tools([get_weather]).invoke([HumanMessage(WEATHER), asked, result])
    assert "snow" in answer.content


def test_structured_output(chat):
    person = chat.with_structured_output(Person).invoke("Ada is 36 years old.")
    assert person == Person(name="Ada", age=36)


def test_embeddings(embedder_path):
    embedder = LlamaCppEmbeddings(model_path=embedder_path, verbose=False)
    texts = ["A cat sleeps on the sofa.", "Interest rates rose again.", "Bread needs yeast."]
    documents = np.array(embedder.embed_documents(texts))
    assert documents.shape == (3, 384)
    np.testing.assert_allclose(embedder.embed_query(texts[1]), documents[1], atol=1e-6)
    documents /= np.linalg.norm(documents, axis=1, keepdims=True)
    queries = ["a kitten is napping", "central bank policy", "baking"]
    assert [np.argmax(documents @ embedder.embed_query(query)) for query in queries] == [0, 1, 2]
