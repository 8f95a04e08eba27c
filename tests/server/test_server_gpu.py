"""A simulated GPU that fails under the server. Every worker meets the same planned fault."""

import pytest
from server_process import BIAS, COMMAND, events, eventually, serving

from support.replies import text_of
from support.seeing import about, seeing, seeing_files
from support.sim_gpu import SCRIPT, run_python

REQUEST = {"prompt": "Hi", "max_tokens": 40, "temperature": 0, "logit_bias": BIAS}


@pytest.fixture(scope="module")
def launches(chat_path):
    """How many it takes to load the model and deliver so many tokens."""

    def count(tokens):
        program = f"""
            import surefoot
            llm = surefoot.Llama({str(chat_path)!r}, device="cuda", n_threads=1)
            llm(**{REQUEST | {"max_tokens": tokens}})
        """
        result = run_python(program, "--fast --cc 9.0")
        if "built without CUDA" in result.stderr or "error 209" in result.stderr:
            pytest.skip("The engine was built with no code for the simulated card")
        assert result.returncode == 0, result.stderr
        return result.stats["launches"]

    one, two = count(1), count(2)
    return lambda tokens: one + (tokens - 1) * (two - one)


def on_simulator(path, fault, *words, command=COMMAND, **variables):
    simulator = [SCRIPT, "--fast", "--cc", "9.0", "--fail", fault, "--"]
    return serving(path, *words, command=[*simulator, *command, "serve"], **variables)


def reply(server):
    with server.stream("/v1/completions", **REQUEST) as response:
        return text_of(events(response))


@pytest.mark.parametrize(("code", "words"), [("719", "error 719"), ("hang", "cuda:0")])
def test_a_new_worker_takes_the_gpu_again(chat_path, library, launches, code, words):
    fault = f"launch:{launches(30)}:{code}"
    timeout = {"SUREFOOT_GPU_TIMEOUT": "3"} if code == "hang" else {}
    with on_simulator(chat_path, fault, "--device", "cuda", **timeout) as server:
        old = server.health()["pid"]
        assert reply(server) == text_of(library(**REQUEST))
        health = server.health()
        assert (health["devices"], health["failures"], health["problem"]) == (["cuda:0"], 1, None)
        assert words in health["last_failure"]
        assert health["pid"] != old
        assert server.metric("resumed_tasks_total") == server.metric("model_on_gpu") == 1
        assert server.ollama.ps().models[0].size_vram > 0


@pytest.mark.full
def test_a_reply_about_a_picture_outlasts_the_gpu(launches):
    path, _ = seeing_files("gemma3")
    body = {"messages": about(), "max_tokens": 12, "temperature": 0, "logit_bias": BIAS}
    program = f"""
        import surefoot
        llm = surefoot.Llama({str(path)!r}, device="cuda", n_threads=1)
        llm.create_chat_completion(**{body | {"max_tokens": 6}})
    """
    fault = f"launch:{run_python(program, '--fast --cc 9.0').stats['launches']}:719"
    with (
        on_simulator(path, fault, "--device", "cuda") as server,
        server.stream("/v1/chat/completions", **body) as response,
        seeing("gemma3") as llm,
    ):
        assert text_of(events(response)) == text_of(llm.create_chat_completion(**body))
        assert server.health()["failures"] == server.metric("resumed_tasks_total") > 0


def test_repeated_failures_back_off_to_the_cpu_and_return(chat_path, library, launches, tmp_path):
    # The server's clock jumps an hour ahead once the file exists.
    program = f"""
import os, sys, time, types
from surefoot.cli import main
from surefoot.server.supervision import recovery
later = lambda: time.monotonic() + 3600 * os.path.exists({str(tmp_path / "later")!r})
recovery.time = types.SimpleNamespace(monotonic=later)
main()"""
    fault, command = f"launch:{launches(8)}:719", [COMMAND[0], "-c", program]
    with on_simulator(chat_path, fault, command=command) as server:
        assert reply(server) == text_of(library(**REQUEST))
        health = server.health()
        assert (health["devices"], health["failures"]) == (["cpu"], 3)
        assert "on the CPU, because 3 workers failed on the GPU" in health["problem"]
        assert "719" in health["problem"]
        assert server.http.get("/health").json()["status"] == "degraded"
        assert server.metric("model_degraded") == 1

        (tmp_path / "later").touch()
        assert server.answer("/v1/completions", **REQUEST | {"max_tokens": 2})
        eventually(lambda: server.health()["devices"] == ["cuda:0"])
        assert (server.health()["problem"], server.health()["failures"]) == (None, 3)
