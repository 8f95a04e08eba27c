"""A real model, from its name on the hub to an answer. It is downloaded once, into the cache."""

from cli_process import surefoot

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOWNLOAD_SECONDS = 1200


def test_a_question_is_answered():
    question = "What is the capital of France?"
    result = surefoot("run", MODEL, question, "--temp", 0, "-n", 200, timeout=DOWNLOAD_SECONDS)
    assert result.output.startswith("The capital of France is Paris.")
    assert "cut off" not in result.stderr
    assert result.stderr.endswith("tokens/s\n")


def test_a_stop_string_can_be_a_newline():
    words = ["run", MODEL, "1. Monday\n2. Tuesday\n3.", "--raw", "--temp", 0, "--stop", r"\n"]
    assert surefoot(*words, "-n", 20, timeout=DOWNLOAD_SECONDS).output == " Wednesday\n"
