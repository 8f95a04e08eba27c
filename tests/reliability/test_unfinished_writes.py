"""A write that is interrupted, shared or short of room leaves nothing bad behind.

tests/store/test_store_faults.py holds the same of conversions.
"""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import hub_server
from support.replies import VISIBLE, text_of
from support.troubleshooting import assert_documented
from surefoot import Llama, LlamaDiskCache
from surefoot.errors import CacheWarning, DownloadError, SavedStateError, StorageError
from surefoot.store import fetch_model

resource = pytest.importorskip("resource")

REPOSITORY = "acme/tiny"


@contextmanager
def room_for(size):
    """Of each file. A write beyond it is cut short and then fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def hub(tmp_path, tiny_path):
    with hub_server.stand_in_hub(tmp_path) as hub:
        hub.publish(REPOSITORY, {"tiny.gguf": tiny_path.read_bytes()})
        yield hub


@pytest.fixture(params=["cache", "local_dir"])
def place(request, tmp_path):
    return {"local_dir": tmp_path / "models"} if request.param == "local_dir" else {}


def assert_only_a_whole_download_counts(hub, place, tiny_path):
    hub.reachable = False
    with pytest.raises(DownloadError, match="not cached"):
        Llama.from_pretrained(REPOSITORY, **place)
    hub.reachable = True
    path = Path(Llama.from_pretrained(REPOSITORY, **place).model_path)
    assert path.read_bytes() == tiny_path.read_bytes()


def test_a_download_on_a_full_disk(hub, place, tiny_path):
    with pytest.raises(StorageError, match="HF_HUB_CACHE") as caught, room_for(50_000):
        Llama.from_pretrained(REPOSITORY, **place)
    assert_documented("free some space", str(caught.value))
    assert_only_a_whole_download_counts(hub, place, tiny_path)


def test_a_download_whose_connection_keeps_dropping(hub, place, tiny_path):
    hub.faults = [hub_server.Fault("file", cut_after=50_000)]
    hub.faults.append(hub_server.Fault("file", cut_after=0, times=99))
    with pytest.raises(DownloadError, match="check the connection and try again"):
        Llama.from_pretrained(REPOSITORY, **place)
    hub.faults.clear()
    assert_only_a_whole_download_counts(hub, place, tiny_path)


def test_a_download_that_is_interrupted(hub, place, tiny_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch_model(REPOSITORY, on_download=interrupt, **place)
    assert_only_a_whole_download_counts(hub, place, tiny_path)


def test_a_download_that_is_killed(hub, tiny_path):
    program = (
        "import os, surefoot.store;"
        f"surefoot.store.fetch_model({REPOSITORY!r}, on_download=lambda *_: os._exit(9))"
    )
    assert subprocess.call([sys.executable, "-c", program]) == 9
    assert_only_a_whole_download_counts(hub, {}, tiny_path)


def test_downloads_side_by_side(hub, place, tiny_path):
    def download(_):
        return fetch_model(REPOSITORY, progress=False, **place).read_bytes()

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(download, range(4))) == {tiny_path.read_bytes()}


def test_a_prompt_cache_on_a_full_disk(llm, tmp_path):
    def ask(letter):
        return text_of(llm(letter * 400, max_tokens=3, temperature=0, logit_bias=VISIBLE))

    expected = ask("B")
    llm.set_cache(LlamaDiskCache(tmp_path))
    ask("A")
    [entry] = tmp_path.rglob("*.val")
    with pytest.warns(CacheWarning, match="free some space"), room_for(entry.stat().st_size // 2):
        assert ask("B") == expected
    assert list(tmp_path.rglob("*.val")) == [entry]
    assert ask("B") == expected
    assert len(list(tmp_path.rglob("*.val"))) == 2


def test_what_a_killed_process_left_in_a_prompt_cache_goes(llm, tmp_path):
    llm.set_cache(LlamaDiskCache(tmp_path))
    llm("A" * 400, max_tokens=1)
    [entry] = tmp_path.rglob("*.val")
    abandoned, in_progress = entry.with_name("0a.val"), entry.with_name("0b.val")
    for path in (abandoned, in_progress):
        path.write_bytes(b"half")
    for path in (abandoned, entry):
        os.utime(path, (1e9, 1e9))
    LlamaDiskCache(tmp_path)
    assert set(tmp_path.rglob("*.val")) == {entry, in_progress}


def test_a_saved_state_that_was_half_written(llm):
    llm.eval(range(200))
    data = pickle.dumps(state := llm.save_state())
    middle = data.index(state.llama_state) + len(state.llama_state) // 2
    llm.eval([1])
    with pytest.raises(SavedStateError, match=r"damaged or cut off.*evaluate its tokens again"):
        llm.load_state(pickle.loads(data[:middle] + b"\xff" * 512 + data[middle + 512 :]))
    assert llm.n_tokens == 201
