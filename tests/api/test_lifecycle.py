"""Loading a model, what it says about itself, and letting it go."""

import gc
import logging
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from support.decoding import assert_same_bits
from support.replies import NO_END
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import ModelWarning, StateError
from surefoot.native.system import system_info

HI = [{"role": "user", "content": "Hi"}]
USES = {
    "completion": lambda llm: llm("Hi"),
    "stream": lambda llm: llm("Hi", stream=True),
    "chat": lambda llm: llm.create_chat_completion(HI),
    "generate": lambda llm: llm.generate([1]),
    "eval": lambda llm: llm.eval([1]),
    "reset": lambda llm: llm.reset(),
    "scores": lambda llm: llm.scores,
    "placement": lambda llm: llm.placement,
}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")


def run_python(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def test_attributes(llm, tiny_path):
    assert (llm.n_ctx(), llm.n_embd()) == (SMALL.context_length, SMALL.width)
    assert (llm.n_vocab(), llm.model_path) == (SMALL.vocab_size, str(tiny_path))
    assert llm.n_threads == system_info().usable_cores
    assert llm.metadata["llama.block_count"] == str(SMALL.layers)
    assert all(isinstance(value, str) for value in llm.metadata.values())


@pytest.mark.parametrize(("asked", "given"), [(0, 512), (1, 256), (256, 256), (257, 512)])
def test_n_ctx_is_rounded_up(tiny_path, asked, given):
    assert Llama(tiny_path, device="cpu", n_ctx=asked).n_ctx() == given


def test_a_context_beyond_training_warns(tiny_path):
    with pytest.warns(ModelWarning, match="n_ctx=600 is more than the 512"):
        assert Llama(tiny_path, device="cpu", n_ctx=600).n_ctx() == 768


def test_another_rope_base_warns(tiny_path):
    Llama(tiny_path, device="cpu", rope_freq_base=10000.0, rope_freq_scale=1.0)
    with pytest.warns(ModelWarning, match="rope_freq_base=500 overrides the model's own 10000"):
        Llama(tiny_path, device="cpu", rope_freq_base=500)


def test_placement_comes_from_real_allocations(tmp_path):
    model = TinyModel("Q4_K")
    llm = Llama(model.write(tmp_path / "model.gguf"), device="cpu")
    [before] = llm.placement
    assert (before.device, before.layers, before.cache_bytes) == ("cpu", range(2), 0)
    matrix_bytes = sum(t.data.size for t in model.tensors.values() if t.data.ndim == 2)
    assert matrix_bytes <= before.weight_bytes + before.mapped_bytes <= 1.1 * matrix_bytes
    llm.eval([1] * 100)
    [after] = llm.placement
    assert after.cache_bytes > 0
    assert after.scratch_bytes > before.scratch_bytes
    assert str(llm.placement).startswith(f"cpu ({after.kernels}): layers 0-1, ")


def test_only_verbose_prints(tiny_path, capfd, caplog):
    with caplog.at_level(logging.INFO, "surefoot"):
        Llama(tiny_path, device="cpu")("Hi", max_tokens=2)
    assert capfd.readouterr() == ("", "")
    assert "layers 0-1" in caplog.text
    Llama(tiny_path, device="cpu", verbose=True)
    printed = capfd.readouterr()
    assert (printed.out, "layers 0-1" in printed.err) == ("", True)


def test_without_mmap_the_file_is_not_read_again(tmp_path, llm):
    path = TinyModel("F32", SMALL).write(tmp_path / "é model.gguf")
    copied = Llama(path, device="cpu", use_mmap=False)
    with path.open("r+b") as file:
        file.write(b"\xff" * path.stat().st_size)
    for model in (llm, copied):
        model.eval([1, 2, 3])
    assert_same_bits(copied.scores, llm.scores)


@pytest.mark.parametrize("use", USES)
def test_vocab_only(tiny_path, use):
    llm = Llama(tiny_path, device="cpu", vocab_only=True)
    assert llm.detokenize(llm.tokenize(b"Hi")) == b"Hi"
    with pytest.raises(StateError, match="vocab_only"):
        USES[use](llm)


@pytest.mark.parametrize(
    "use", [*USES.values(), lambda llm: llm.tokenize(b"")], ids=[*USES, "tokenize"]
)
def test_use_after_close(tiny_path, use):
    with Llama(tiny_path, device="cpu") as llm:
        llm.eval([1])
    llm.close()
    with pytest.raises(StateError, match="closed"):
        use(llm)


@pytest.mark.parametrize("started", [False, True])
def test_streams_that_outlive_their_model(llm, started):
    streams = [llm("Hi", stream=True, logit_bias=NO_END), llm.generate([1])]
    if started:
        for stream in streams:
            next(stream)
    llm.close()
    for stream in streams:
        with pytest.raises(StateError, match="closed"):
            list(stream)


def test_a_model_and_its_stream_can_be_collected_together(tiny_path, monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", (ignored_errors := []).append)
    llm = Llama(tiny_path, device="cpu")
    cycle = [llm, llm.generate([1]), llm.generate([2])]
    cycle += [next(cycle[1]), next(cycle[2]), cycle]
    del llm, cycle
    gc.collect()
    assert ignored_errors == []


def test_close_ends_a_call_on_another_thread(tmp_path):
    path = TinyModel("F32", replace(SMALL, context_length=200_000)).write(tmp_path / "long.gguf")
    llm = Llama(path, device="cpu")
    running = threading.Event()

    def report(_, scores):
        running.set()
        return scores

    (closer := threading.Thread(target=lambda: running.wait(60) and llm.close())).start()
    with pytest.raises(StateError, match="closed"):
        llm("Hi", logit_bias=NO_END, logits_processor=report)
    closer.join()


@linux_only
@pytest.mark.parametrize("ending", ["close", "last reference"])
def test_threads_and_the_file_are_released(tmp_path, ending):
    path = TinyModel("F32", SMALL).write(tmp_path / "model.gguf")

    def threads():
        return set(os.listdir("/proc/self/task"))

    before = threads()
    llm = Llama(path, device="cpu", n_threads=8)
    gc.disable()  # Gigabytes must not wait for the cycle collector.
    try:
        llm("Hi", max_tokens=3)
        assert len(threads() - before) == 7
        assert bytes(path) in Path("/proc/self/maps").read_bytes()
        if ending == "close":
            llm.close()
        else:
            del llm
        assert bytes(path) not in Path("/proc/self/maps").read_bytes()
        assert len(threads() - before) <= 1  # A joined thread stays listed for a moment.
    finally:
        gc.enable()


def test_a_local_chat_imports_nothing_heavy(tiny_path):
    program = """
import sys, surefoot
llm = surefoot.Llama(sys.argv[1], device="cpu")
llm.create_chat_completion([{"role": "user", "content": "Hi"}], max_tokens=2)
print(*sys.modules)
"""
    modules = set(run_python(program, tiny_path).stdout.split())
    assert "jinja2" in modules
    assert not modules & {"huggingface_hub", "gguf", "rich", "torch", "transformers"}
    assert not modules & {"asyncio", "diskcache", "llguidance", "pydantic"}
    assert "surefoot.grammar.schemas" not in modules


def test_exit_with_work_in_progress_is_quiet(tiny_path):
    program = """
import sys, threading, surefoot
llm = surefoot.Llama(sys.argv[1], device="cpu")
stream = llm.generate([1])
next(stream)
busy = threading.Event()
def work():
    while True:
        llm("Hi", max_tokens=20)
        busy.set()
threading.Thread(target=work, daemon=True).start()
busy.wait()
"""
    assert run_python(program, tiny_path).stderr == ""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork")
def test_a_forked_child_gives_the_same_answer(tiny_path):
    program = """
import os, signal, sys, surefoot
llm = surefoot.Llama(sys.argv[1], device="cpu", n_threads=3)
llm.eval(range(200))
child = os.fork()
signal.alarm(60)
llm.eval(range(200))
os.write(1, llm.scores[-1, :8].tobytes().hex().encode() + b" ")
llm.close()
sys.exit(child and os.wait()[1] != 0)
"""
    first, second = run_python(program, tiny_path).stdout.split()
    assert first == second


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork")
def test_a_child_forked_during_another_threads_step_is_refused(tiny_path):
    program = """
import os, signal, sys, threading, surefoot
llm = surefoot.Llama(sys.argv[1], device="cpu")
inside, forked = threading.Event(), threading.Event()
def hold(ids, scores):
    inside.set()
    forked.wait()
    return scores
threading.Thread(target=lambda: llm("Hi", max_tokens=1, logits_processor=hold)).start()
inside.wait()
child = os.fork()
signal.alarm(30)
if child:
    forked.set()
    llm.eval([1])
    sys.exit(os.wait()[1] != 0)
for use in (lambda: llm("Hi"), lambda: llm.eval([1]), llm.reset, llm.close):
    try:
        use()
    except surefoot.errors.StateError as error:
        print(error)
surefoot.Llama(sys.argv[1], device="cpu").eval([1])
"""
    assert run_python(program, tiny_path).stdout.count("forked while another thread") == 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork")
def test_a_child_forked_while_another_thread_first_tokenizes_does_not_hang(tiny_path):
    program = """
import os, signal, sys, threading, surefoot
from surefoot.text import tokenizer
llm = surefoot.Llama(sys.argv[1], device="cpu")
inside, forked, splitter = threading.Event(), threading.Event(), tokenizer._splitter
tokenizer._splitter = lambda texts: (inside.set(), forked.wait(), splitter(texts))[2]
threading.Thread(target=llm.tokenize, args=["Hi"]).start()
inside.wait()
child = os.fork()
signal.alarm(30)
tokenizer._splitter = splitter
forked.set() if child else print(llm.tokenize("Hi"))
sys.exit(child and os.wait()[1] != 0)
"""
    assert run_python(program, tiny_path).stdout == "[72, 105]\n"
