"""Memory that runs out in the engine is an exception in Python, and the next call works.

vendor/engine/tests/allocations fails every allocation below the C ABI.
"""

import ctypes
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from child_process import in_child

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.small_libraries import compile_library
from surefoot import Llama
from surefoot.errors import OutOfMemoryError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It replaces Linux's allocators")

# Fails one call of the engine's to operator new. With `is_lasting`, the system's loader gets no
# memory after that either.
FAILING_NEW = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
long allowed = -1, is_lasting = 0, is_exhausted = 0;
static int is_in(const char* library, void* address) {
    Dl_info found;
    return dladdr(address, &found) && strstr(found.dli_fname, library);
}
void* __libc_malloc(size_t);
void* malloc(size_t size) {
    return is_exhausted && is_in("/ld-", __builtin_return_address(0)) ? NULL : __libc_malloc(size);
}
void* _Znwm(size_t size) {
    if (allowed >= 0 && is_in("libsurefoot.so", __builtin_return_address(0)) && allowed-- == 0) {
        void* thrower = dlsym(dlopen("libstdc++.so.6", RTLD_NOW), "_ZSt17__throw_bad_allocv");
        is_exhausted = is_lasting;
        ((void (*)(void))thrower)();
    }
    return malloc(size);
}
"""


@pytest.fixture(scope="module")
def allocator(tmp_path_factory):
    path = tmp_path_factory.mktemp("allocator") / "libfailing.so"
    return str(compile_library(path, FAILING_NEW, "-fexceptions", "-ldl"))


def variable(name):
    return ctypes.c_long.in_dll(ctypes.CDLL(os.environ["LD_PRELOAD"]), name)


def sweep_a_session(path, stride):
    """Returns the steps in which an allocation failed."""
    allowed = variable("allowed")
    failed = set()

    def step(name, call):
        was_armed = allowed.value >= 0
        try:
            return call()
        except OutOfMemoryError as error:
            assert "out of memory" in str(error)  # noqa: PT017
            assert was_armed
            assert allowed.value < 0
        failed.add(name)
        return call()

    def session():
        with step("load", lambda: Llama(path, device="cpu", n_threads=1)) as llm:
            first = step("complete", lambda: llm("abc" * 30, max_tokens=3, seed=1))
            state = step("save", llm.save_state)
            step("restore", lambda: llm.load_state(state))
            second = step("go on", lambda: llm("abc" * 40, max_tokens=3, seed=1))
            return first["choices"], second["choices"], step("save", llm.save_state).llama_state

    expected = session()
    for index in itertools.count(0, stride):
        allowed.value = index
        assert session() == expected, index
        if allowed.value >= 0:
            break
    return failed


@pytest.mark.parametrize("stride", [23, pytest.param(1, marks=pytest.mark.full)])
def test_each_failed_allocation_raises_and_the_next_call_works(
    tiny_path, allocator, monkeypatch, stride
):
    monkeypatch.setenv("LD_PRELOAD", allocator)
    failed = in_child(sweep_a_session, tiny_path, stride)
    assert failed >= {"load", "complete", "go on"}
    assert stride > 1 or failed >= {"save", "restore"}


def fail_on_a_new_thread(path):
    context = open_context(path, threads=1)
    allowed, is_exhausted = variable("allowed"), variable("is_exhausted")
    variable("is_lasting").value = 1

    def fail():
        allowed.value = 0
        try:
            context.create_sequence()
        finally:
            is_exhausted.value = 0

    with ThreadPoolExecutor(1) as pool:
        pool.submit(fail).result()


def test_a_threads_first_failure_needs_no_memory(tiny_path, allocator, monkeypatch):
    """glibc allocates a library's thread-local data on first use, and exits if it cannot."""
    monkeypatch.setenv("LD_PRELOAD", allocator)
    with pytest.raises(OutOfMemoryError, match="out of memory"):
        in_child(fail_on_a_new_thread, tiny_path)


def sweep_the_address_space(path, threads):
    """As under `ulimit -v`. Returns how many limits were too low."""
    import resource

    tokens = random_tokens(128)
    expected = logits_of(open_context(path, threads=1), tokens)
    page, unlimited = resource.getpagesize(), resource.getrlimit(resource.RLIMIT_AS)
    for refusals in itertools.count():
        context = open_context(path, threads=threads)
        size = int(Path("/proc/self/statm").read_text().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, ((size + 2 * refusals) * page, unlimited[1]))
        try:
            logits_of(context, tokens)
            break
        except MemoryError:
            pass
        finally:
            resource.setrlimit(resource.RLIMIT_AS, unlimited)
        assert_same_bits(logits_of(context, tokens), expected)
    return refusals


def test_a_limit_on_the_address_space_raises(tiny_path):
    assert in_child(sweep_the_address_space, tiny_path, 4) > 5
