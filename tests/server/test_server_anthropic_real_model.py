"""The anthropic SDK's own tool loop, and the manual's example, on a real model."""

import re

import anthropic
import pytest
from server_process import serving

from support.shared_data import REPOSITORY
from surefoot.errors import DownloadError
from surefoot.store import convert_model

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def server(own_surroundings):
    try:
        path = convert_model("HuggingFaceTB/SmolLM2-1.7B-Instruct", progress=False)
    except DownloadError as error:
        pytest.skip(f"The real model is not available: {error}")
    with serving(path, "--model_alias", "smol", "--n_ctx", 1024, N_THREADS="2") as running:
        yield running


@pytest.mark.parametrize("stream", [False, True])
def test_the_tool_runner(server, stream):
    cities = []

    @anthropic.beta_tool
    def get_temperature(city: str) -> str:
        """Get a city's temperature."""
        cities.append(city)
        return "-17 degrees Celsius"

    runner = server.anthropic.beta.messages.tool_runner(
        model="smol",
        messages=[{"role": "user", "content": "What is the temperature in Oslo right now?"}],
        tools=[get_temperature],
        max_tokens=80,
        max_iterations=4,
        stream=stream,
        extra_body={"temperature": 0},
    )
    asking, answer = [each.get_final_message() if stream else each for each in runner]
    assert (asking.stop_reason, answer.stop_reason, cities) == ("tool_use", "end_turn", ["Oslo"])
    assert "17" in answer.content[0].text
    first_prompt = asking.usage.input_tokens + asking.usage.cache_read_input_tokens
    assert answer.usage.cache_read_input_tokens >= first_prompt


def test_the_example_in_the_manual(server, capsys):
    text = (REPOSITORY / "docs" / "anthropic.md").read_text(encoding="utf-8")
    [example] = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    exec(example, {"URL": server.url})
    assert capsys.readouterr().out.strip()
