import pytest
from llama_index.core.llms import ChatMessage
from llama_index.llms.llama_cpp import LlamaCPP

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def index_llm(chat_path):
    return LlamaCPP(model_path=chat_path, temperature=0, max_new_tokens=12, verbose=False)


def test_context_window(index_llm):
    assert index_llm.metadata.context_window == 4096  # Its default of 3900, rounded up.


def test_completion(index_llm):
    text = index_llm.complete("One, two, three,").text
    assert text.startswith(" four, five,")
    assert list(index_llm.stream_complete("One, two, three,"))[-1].text == text


def test_chat(index_llm):
    messages = [ChatMessage(role="user", content="What is the capital of France?")]
    content = index_llm.chat(messages).message.content
    assert "Paris" in content
    assert list(index_llm.stream_chat(messages))[-1].message.content == content
