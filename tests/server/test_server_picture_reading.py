"""The official clients show words to a real model."""

import pytest
from other_servers import ollama_command
from picture_requests import CALLING, CLIENTS, anthropic_messages, response_items
from server_process import serving

from support.pictures import encoded, words
from surefoot.errors import DownloadError
from surefoot.store import convert_model
from surefoot.store.cache import cache_root

pytestmark = pytest.mark.full

REPO = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What word is written in the image?"


@pytest.fixture(scope="module")
def server(own_surroundings):
    """It is named, and finds its projector by itself. One tile is enough for a word."""
    try:
        convert_model(REPO, progress=False)
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")
    flags = ["--model_alias", "smol", "--image_max_tokens", 64, "--temp", 0]
    with serving(REPO, *flags, SUREFOOT_CACHE=str(cache_root().parent)) as running:
        yield running


@pytest.mark.parametrize(
    ("ask", "word"), [*zip(CLIENTS, ["HOUSE", "RIVER", "GARDEN", "TIGER"], strict=True)]
)
def test_a_word_is_read(server, ask, word):
    assert word in ask(server, "smol", [("user", words(word), QUESTION)])[0].upper()


@pytest.mark.parametrize("ask", CLIENTS)
def test_a_word_in_a_tools_result(server, ask):
    turns = [("user", "Take a screenshot."), CALLING, ("tool", words("WINTER")), ("user", QUESTION)]
    assert "WINTER" in ask(server, "smol", turns, 24)[0].upper()


def test_a_stored_picture(server):
    options = {"model": "smol", "temperature": 0, "max_output_tokens": 16}
    items = response_items([("user", words("PLANET"), "Is the background white?")])
    # Left to itself it says the word at once, and could then copy that from its own reply.
    yes = {"type": "json_schema", "name": "answer", "schema": {"const": "Yes"}}
    first = server.openai.responses.create(input=items, text={"format": yes}, **options)
    assert first.output_text.strip() == '"Yes"'
    second = server.openai.responses.create(
        input=QUESTION, previous_response_id=first.id, **options
    )
    assert "PLANET" in second.output_text.upper()
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens


def test_generating_from_a_jpeg_and_counting(server):
    picture, options = words("BRIDGE"), {"temperature": 0, "num_predict": 12}
    reply = server.ollama.generate(
        "smol", QUESTION, images=[encoded(picture, "JPEG")], options=options
    )
    assert "BRIDGE" in reply.response.upper()
    messages = anthropic_messages([("user", picture, QUESTION)])
    count = server.anthropic.messages.count_tokens(model="smol", messages=messages)
    assert count.input_tokens == reply.prompt_eval_count
    assert "vision" in server.ollama.show("smol").capabilities


def test_ollamas_command_sends_the_file_that_a_prompt_names(server, tmp_path):
    words("CASTLE").save(path := tmp_path / "sign.png")
    assert "CASTLE" in ollama_command(server, tmp_path, "run", "smol", f"{QUESTION} {path}").upper()
    assert "vision" in ollama_command(server, tmp_path, "show", "smol")
