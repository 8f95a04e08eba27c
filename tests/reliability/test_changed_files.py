"""A model's file changes while the model is in use."""

import os
import re
import shutil

import numpy as np
import pytest

from support.decoding import assert_same_bits
from support.replies import VISIBLE, text_of
from support.sim_gpu import run_python
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from support.troubleshooting import assert_documented
from surefoot import Llama, loading
from surefoot.errors import ModelFileError, SavedStateError
from surefoot.native.context import Context

MODEL, OTHER = TinyModel("F32", SMALL), TinyModel("F32", SMALL, seed=1)
REQUEST = {"prompt": "Hi", "max_tokens": 8, "temperature": 0, "logit_bias": VISIBLE}

HARMFUL = {
    "emptied": lambda path: os.truncate(path, 0),
    "shortened": lambda path: os.truncate(path, path.stat().st_size // 2),
    "overwritten": OTHER.write,
}
HARMLESS = {
    "touched": lambda path: path.touch(),
    "copied again": MODEL.write,
    "deleted": lambda path: path.unlink(),
    "renamed over": lambda path: OTHER.write(path.with_name("new")).replace(path),
}


def aged(path):
    """The clock of a file system is too coarse to tell two writes of one test apart."""
    os.utime(path, (1e9, 1e9))
    return path


@pytest.fixture
def path(tmp_path):
    return aged(MODEL.write(tmp_path / "model.gguf"))


@pytest.fixture
def answer(llm):
    return text_of(llm(**REQUEST))


@pytest.mark.parametrize("change", HARMFUL)
def test_a_mapped_file_gives_an_error_in_mid_reply(path, answer, change):
    llm = Llama(path, device="cpu")
    stream = llm(**REQUEST, stream=True)
    next(stream)
    HARMFUL[change](path)
    with pytest.raises(ModelFileError, match=f"{re.escape(str(path))}.*use_mmap=False") as caught:
        text_of(stream)
    assert_documented("was shortened or overwritten while in use", str(caught.value))
    MODEL.write(path)
    assert text_of(llm(**REQUEST)) == answer


@pytest.mark.parametrize("change", HARMLESS)
def test_a_mapped_file_whose_weights_stay(path, answer, change):
    llm = Llama(path, device="cpu")
    HARMLESS[change](path)
    assert text_of(llm(**REQUEST)) == answer


def test_a_file_renamed_over_during_a_load_gets_none_of_its_states(path, monkeypatch):
    def context_after_a_rename(*arguments):
        HARMLESS["renamed over"](path)
        return Context(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(loading, "Context", context_after_a_rename)
        llm = Llama(path, device="cpu")
    llm(**REQUEST)
    with pytest.raises(SavedStateError, match="another model file"):
        Llama(path, device="cpu").load_state(llm.save_state())


def test_every_part_and_the_adapter_are_watched(tmp_path):
    parts = write_parts(MODEL, tmp_path, [5, 9])
    adapter = TinyAdapter(MODEL).write(tmp_path / "adapter.gguf")
    llm = Llama(parts[0], device="cpu", lora_path=adapter)
    for each in (*parts, adapter):
        content = each.read_bytes()
        each.write_bytes(b"")
        with pytest.raises(ModelFileError, match=re.escape(str(each))):
            llm(**REQUEST)
        each.write_bytes(content)


@pytest.mark.parametrize("change", HARMFUL)
def test_without_mmap_anything_may_happen_to_it(path, answer, change):
    llm = Llama(path, device="cpu", use_mmap=False)
    HARMFUL[change](path)
    assert text_of(llm(**REQUEST)) == answer
    llm.load_state(llm.save_state())
    assert llm.detokenize(llm.tokenize("Hi")) == b"Hi"
    assert "mapped" not in str(llm.placement)


@pytest.mark.full
def test_without_mmap_no_family_reads_it_again(tmp_path):
    from support.family_files import family_gguf
    from support.hf_families import FAMILIES

    def run(llm):
        if llm._runner.scheduler.context.has_logits:
            llm.eval(range(3, 30))
            return llm.scores.copy()
        return np.array(llm.embed("Hello there"), np.float32)

    for name in FAMILIES:
        path = shutil.copy(family_gguf(name), tmp_path / f"{name}.gguf")
        options = {"device": "cpu", "embedding": True}
        with Llama(path, **options) as mapped, Llama(path, use_mmap=False, **options) as copied:
            expected = run(mapped)
            os.truncate(path, 0)
            assert_same_bits(run(copied), expected)


def test_a_gpu_that_fails_after_the_file_has_changed(path, answer):
    """Recovery takes the weights from the file, since only the failed GPU has a copy."""
    program = f"""
        import pathlib, warnings
        from support.replies import VISIBLE, text_of
        from support.sim_gpu import SimulatedMachine
        from surefoot import Llama, errors

        def ask():
            try:
                text = text_of(llm("Hi", max_tokens=8, temperature=0, logit_bias=VISIBLE))
                print(text, llm.placement[-1].device)
            except errors.DeviceError as error:
                print(error)

        machine, path = SimulatedMachine("--fast --cc 9.0"), pathlib.Path({str(path)!r})
        llm, content = Llama(path, device="cuda", use_mmap=False), path.read_bytes()
        path.write_bytes(b"")
        ask()
        machine.set_faults("--fail launch:1:719")
        ask()
        ask()
        path.write_bytes(content)
        ask()
        path.write_bytes(b"")
        ask()
    """
    run = run_python(program, "--fast")
    if "built without CUDA" in run.stderr or "error 209" in run.stderr:
        pytest.skip("The engine was built with no code for the simulated card")
    assert run.returncode == 0, run.stderr
    healthy, failed, again, restored, emptied = run.stdout.splitlines()
    assert healthy == f"{answer} cuda:0"
    for message in (failed, again):
        assert re.search(
            r"CUDA error 719.*model\.gguf was shortened.*load the model again", message
        )
    assert restored == emptied == f"{answer} cpu"
