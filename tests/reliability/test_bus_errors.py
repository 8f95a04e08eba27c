"""A file is cut under the engine's reading. Each case has a process, since SIGBUS would end it."""

import signal
import subprocess
import sys
import textwrap

import pytest

from support.tiny_gguf import TinyModel
from support.troubleshooting import assert_documented

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It cannot cut a mapped file")

PRELUDE = """
import faulthandler, mmap, os, shutil, signal, sys, threading, time
from pathlib import Path
from surefoot import Llama
from surefoot.errors import ModelFileError
from surefoot.native.context import Context, ContextSettings, Device, Weights
from surefoot.native.model_file import ModelFile

original = Path(sys.argv[1])
path = original.with_name("in use.gguf")

def opened():
    path.unlink(missing_ok=True)
    return ModelFile(shutil.copy(original, path))

def load(file, weights=Weights.AUTO):
    return Context(file, ContextSettings(device=Device.CPU, threads=3, weights=weights))

def load_cut():
    file = opened()
    os.truncate(path, path.stat().st_size // 2)
    try:
        load(file)
    except ModelFileError as error:
        print("overwritten" in str(error), flush=True)
"""


@pytest.fixture
def run(tmp_path):
    path = TinyModel("F32").write(tmp_path / "model.gguf")

    def run(program):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program), path]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path)

    return run


def test_whatever_the_host_does_with_the_signal(run):
    finished = run("""
        load_cut()
        faulthandler.enable()
        load_cut()
        faulthandler.disable()
        load_cut()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])
        load_cut()
        print(signal.SIGBUS in signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGBUS]))
        (thread := threading.Thread(target=load_cut)).start()
        thread.join()
        if os.fork() == 0:
            load_cut()
            os._exit(0)
        os.wait()
    """)
    assert (finished.returncode, finished.stdout.split()) == (0, ["True"] * 7), finished.stderr
    assert "Bus error" not in finished.stderr


@pytest.mark.parametrize("has_faulthandler", [False, True])
def test_the_hosts_own_fault_is_still_its_own(run, has_faulthandler):
    finished = run(f"""
        load_cut()
        if {has_faulthandler}:
            faulthandler.enable()
        load_cut()
        with open(path, "rb") as file:
            view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        os.truncate(path, 0)
        view[-1]
    """)
    assert (finished.returncode, finished.stdout.split()) == (-signal.SIGBUS, ["True"] * 2)
    assert ("Bus error" in finished.stderr) == has_faulthandler


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_file_that_cannot_be_reached(run):
    """Its descriptor stops working, as when a network share drops out."""
    finished = run("""
        file = opened()
        for link in list(Path("/proc/self/fd").iterdir()):
            if link.resolve() == path.resolve():
                os.close(int(link.name))
        load(file)
    """)
    assert_documented("could not be read while in use", finished.stderr)


def test_a_signal_sent_during_a_call_reaches_the_host(run):
    finished = run("""
        received = []
        signal.signal(signal.SIGBUS, lambda *_: received.append(1))
        file, is_done = opened(), False

        def keep_loading():
            while not is_done:
                load(file).close()

        (thread := threading.Thread(target=keep_loading)).start()
        for count in range(1, 31):
            time.sleep(0.002)
            os.kill(os.getpid(), signal.SIGBUS)
            while len(received) < count:
                time.sleep(0.001)
        is_done = True
        thread.join()
        load_cut()
    """)
    assert (finished.returncode, finished.stdout) == (0, "True\n"), finished.stderr


def test_copies_at_any_moment(run, tmp_path):
    """Each use gives the right answer for one of the files, or raises."""
    TinyModel("F32", seed=1).write(tmp_path / "same size.gguf")
    TinyModel("Q8_0", seed=2).write(tmp_path / "shorter.gguf")
    (tmp_path / "longer.gguf").write_bytes((tmp_path / "same size.gguf").read_bytes() + bytes(9999))
    finished = run("""
        import random

        def answer(name):
            with Llama(name, device="cpu", n_threads=3) as llm:
                llm.eval(range(3, 100))
                return llm.scores[-1].tobytes()

        faulthandler.enable()
        others = ["same size.gguf", "shorter.gguf", "longer.gguf"]
        right = {name: answer(name) for name in [original, *others]}
        started = time.monotonic()
        answer(original)
        duration, refused = time.monotonic() - started, 0
        for other in others * 10:
            os.utime(shutil.copy(original, path), (1e9, 1e9))
            copy = threading.Timer(random.random() * duration, shutil.copy, (other, path))
            copy.start()
            try:
                assert answer(path) in (right[original], right[other])
            except ModelFileError:
                refused += 1
            copy.join()
        print(refused)
    """)
    assert finished.returncode == 0, finished.stderr
    assert int(finished.stdout) > 0
