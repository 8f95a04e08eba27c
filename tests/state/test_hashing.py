"""A model's files are hashed whole, once, and never on the way to a first token."""

import copy
import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import threading
import time

import pytest

from support.decoding import random_tokens
from support.scheduling import record_batches
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import SavedStateError
from surefoot.llama_cache import LlamaDiskCache, LlamaRAMCache
from surefoot.state import digests, identity
from surefoot.store.cache import cache_root

MODEL = TinyModel("F32", SMALL)
PROMPT = random_tokens(100)


class Reads:
    """Counts the passes over whole files, and can hold them up."""

    def __init__(self, monkeypatch):
        self.passes, self.begun, self.allowed = 0, threading.Event(), threading.Event()
        self.allowed.set()
        read = digests.HeldFile.read

        def counted(file, start, end):
            self.passes += 1
            self.begun.set()
            assert self.allowed.wait(30), "A reply waits for the hash"
            return read(file, start, end)

        monkeypatch.setattr(digests.HeldFile, "read", counted)


@pytest.fixture(autouse=True)
def reads(monkeypatch):
    """Every file counts as large."""
    monkeypatch.setattr(digests, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(digests, "_SAMPLE_COUNT", 1)
    yield (reads := Reads(monkeypatch))
    reads.allowed.set()


@pytest.fixture
def path(tmp_path):
    return MODEL.write(tmp_path / "model.gguf")


def load(path, cache=None, **options):
    llm = Llama(path, device="cpu", n_threads=1, **options)
    llm.set_cache(cache)
    return llm


def state_of(llm):
    llm.eval([1, 2, 3])
    return llm.save_state()


def as_a_new_process():
    digests._remembered.clear()


def edit_in_secret(path):
    """One weight, with the size and the time as they were."""
    status = path.stat()
    time.sleep(0.02)  # A tick of the file system's clock.
    with path.open("r+b") as file:
        file.seek(-4000, os.SEEK_END)
        file.write(b"\0\0\0\x3f")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("use_mmap", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.rename(path.with_name("renamed.gguf")),
        lambda path: path.unlink(),
        lambda path: TinyModel("F32", SMALL, seed=1).write(path.with_name("new")).replace(path),
        lambda path: path.chmod(0o400),
    ],
    ids=["renamed", "deleted", "replaced", "protected"],
)
def test_what_becomes_of_a_loaded_files_name_does_not_matter(path, tiny_path, change, use_mmap):
    llm, twin = load(path, use_mmap=use_mmap), load(tiny_path)
    time.sleep(0.02)
    change(path)
    llm.load_state(state_of(twin))
    twin.load_state(state_of(llm))
    assert twin.eval_tokens == [1, 2, 3] * 2


def test_a_renamed_file_takes_its_states(path):
    state = state_of(load(path))
    (llm := load(path.rename(path.with_name("renamed.gguf")))).load_state(state)
    assert llm.eval_tokens == [1, 2, 3]


@pytest.mark.parametrize("edited", [0, 1, 2], ids=["first part", "last part", "adapter"])
def test_one_edited_weight_makes_another_model(tmp_path, edited, monkeypatch):
    monkeypatch.setattr(identity, "_HEAD_BYTES", 4096)  # As version 0.1 would have missed it.
    monkeypatch.setattr(identity, "_MOST_SAMPLES", 2)
    files = [*write_parts(MODEL, tmp_path, [5]), TinyAdapter(MODEL).write(tmp_path / "lora.gguf")]
    state = state_of(before := load(files[0], lora_path=files[2]))
    edit_in_secret(files[edited])
    after = load(files[0], lora_path=files[2])
    with pytest.raises(SavedStateError, match="another model"):
        after.load_state(state)
    assert after.core_model.identity.sketch() != before.core_model.identity.sketch()


def test_a_file_edited_after_the_load_is_not_taken_for_the_model(path):
    llm = load(path, use_mmap=False)
    edit_in_secret(path)
    llm.load_state(state := state_of(llm))
    with pytest.raises(SavedStateError, match="written to since it was loaded"):
        load(path).load_state(state)


def test_a_remembered_file_may_be_overwritten(path):
    state, llm = state_of(load(path)), load(path, use_mmap=False)
    path.write_bytes(b"")
    as_a_new_process()
    llm.load_state(state)
    assert llm.eval_tokens == [1, 2, 3]


def test_it_is_hashed_once(path, reads):
    for options in ({}, {}, {"rope_freq_scale": 0.5}):
        as_a_new_process()
        state_of(load(path, **options))
    assert digests.file_digest(path) == hashlib.sha256(path.read_bytes()).digest()
    assert reads.passes == 1


def test_a_damaged_record_is_made_again(path, reads):
    digest = digests.file_digest(path)
    [record] = (cache_root() / "digests").iterdir()
    record.write_bytes(bytes(record.stat().st_size))
    for _ in range(2):
        as_a_new_process()
        assert digests.file_digest(path) == digest
    assert reads.passes == 2


def test_without_a_writable_cache_folder(path, tmp_path, reads, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(path))  # A file, which stops even root.
    load(path).load_state(state_of(load(path)))
    load(path, LlamaDiskCache(tmp_path))(PROMPT, max_tokens=1)
    as_a_new_process()
    batches = record_batches(monkeypatch)
    load(path, LlamaDiskCache(tmp_path))(PROMPT, max_tokens=1)
    assert (reads.passes, list(map(len, batches))) == (1, [1])


def test_a_plain_reply_hashes_nothing(path, reads):
    llm = load(path)
    llm.core_model.identity.sketch()
    llm(PROMPT, max_tokens=1)
    assert reads.passes == 0


def test_without_mmap_it_is_hashed_after_the_first_token(path, reads):
    reads.allowed.clear()
    llm, seen = load(path, use_mmap=False), []
    llm(PROMPT, max_tokens=3, stopping_criteria=lambda *_: seen.append(reads.passes))
    assert seen[0] == 0
    assert reads.begun.wait(30)


@pytest.mark.parametrize("kind", ["ram", "disk"])
def test_a_cache_works_while_it_is_hashed(path, tiny_path, tmp_path, reads, monkeypatch, kind):
    cache = LlamaRAMCache() if kind == "ram" else LlamaDiskCache(tmp_path)
    other = load(tiny_path, cache, rope_freq_scale=0.5)
    other(PROMPT, max_tokens=1)
    cache[PROMPT]  # Now it has an entry that only a hash could tell from this model's.
    reads.allowed.clear()
    llm, batches = load(path, cache), record_batches(monkeypatch)
    llm(PROMPT, max_tokens=1)
    llm.reset()
    llm([*PROMPT, 5], max_tokens=1)
    assert sum(map(len, batches)) == len(PROMPT) + 1
    reads.allowed.set()
    twin = load(shutil.copy(path, tmp_path / "copy.gguf"), copy.deepcopy(cache))
    twin.load_state(pickle.loads(pickle.dumps(cache[[*PROMPT, 5]])))
    twin.reset()
    batches.clear()
    twin([*PROMPT, 5, 6], max_tokens=1)
    assert list(map(len, batches)) == [1]


def test_a_process_that_exits_at_once_leaves_its_entries(path, tmp_path, reads, monkeypatch):
    program = f"""
import surefoot.llama_cache
from surefoot.state import aliases, digests
digests.SMALL_FILE_BYTES, digests._SAMPLE_COUNT = 0, 1
aliases.start_thread = lambda work: None  # It is slower than the program.
with surefoot.Llama({str(path)!r}, device="cpu") as llm:
    llm.set_cache(surefoot.llama_cache.LlamaDiskCache({str(tmp_path)!r}))
    llm({PROMPT}, max_tokens=1)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    batches = record_batches(monkeypatch)
    load(path, LlamaDiskCache(tmp_path))(PROMPT, max_tokens=1)
    assert (reads.passes, list(map(len, batches))) == (0, [1])


@pytest.mark.full
def test_one_byte_in_a_really_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SMALL_FILE_BYTES", 16 * 2**20)
    (path := tmp_path / "file").touch()
    os.truncate(path, 300 * 2**20)
    before = identity.ModelIdentity([path])
    digest, sampled = before.digest(), before._sampled_digest()
    edit_in_secret(path)
    after = identity.ModelIdentity([path])
    assert after._sampled_digest() == sampled, "The test proves nothing"
    assert after.digest() != digest
