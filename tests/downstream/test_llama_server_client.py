"""LangChain's client of llama-server's own routes."""

import os
import re
import subprocess

import pytest
from langchain_community.llms.llamafile import Llamafile


@pytest.fixture(scope="module")
def url(chat_path):
    """This environment lacks the server's dependencies."""
    words = ["serve", "-m", chat_path, "-c", "512", "--host", "127.0.0.1", "--port", "0"]
    command = [os.environ["SUREFOOT_COMMAND"], *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"Listening on (\S+)", line) for line in server.stderr)
            yield next(filter(None, found))[1]
        finally:
            server.kill()


def test_whole_and_streamed(url):
    llm = Llamafile(base_url=url, temperature=0, n_predict=8)
    text = llm.invoke("The capital of France is", stop=["."])
    assert text.strip() == "Paris"
    assert "".join(llm.stream("The capital of France is", stop=["."])) == text
