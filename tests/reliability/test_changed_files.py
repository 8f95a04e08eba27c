"""A model's file changes while the model is in use."""

import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from support.decoding import assert_same_bits, extend, open_context
from support.replies import VISIBLE, text_of
from support.sim_gpu import run_python
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import ModelFileError, SavedStateError
from surefoot.model import loading
from surefoot.native.context import Context, ContextSettings, Device, Weights
from surefoot.native.model_file import ModelFile
from surefoot.text.tokenizer import Tokenizer

MODEL, OTHER = TinyModel("F32", SMALL), TinyModel("F32", SMALL, seed=1)
REQUEST = {"prompt": "Hi", "max_tokens": 8, "temperature": 0, "logit_bias": VISIBLE}


def edit_one_weight(path):
    with path.open("r+b") as file:
        file.seek(-1000, os.SEEK_END)
        file.write(b"\x01\x02\x03\x3f")


def overwrite_keeping_the_time(path):
    """As `cp -p` does, where a store gives all its files one time."""
    status = path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        os.utime(OTHER.write(path), ns=(status.st_atime_ns, status.st_mtime_ns))


HARMFUL = {
    "emptied": lambda path: os.truncate(path, 0),
    "shortened": lambda path: os.truncate(path, path.stat().st_size // 2),
    "overwritten": OTHER.write,
    "overwritten by a shorter": TinyModel("Q8_0", SMALL).write,
    "overwritten by a longer": TinyModel("F32", replace(SMALL, layers=3)).write,
    "overwritten at the old time": overwrite_keeping_the_time,
    "edited": edit_one_weight,
}
HARMLESS = {
    "made read-only": lambda path: path.chmod(0o444),
    "renamed": lambda path: path.rename(path.with_name("new")),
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
    with pytest.raises(ModelFileError):
        llm(**REQUEST)
    assert llm.detokenize(llm.tokenize("Hi")) == b"Hi"
    assert text_of(Llama(MODEL.write(path), device="cpu")(**REQUEST)) == answer


@pytest.mark.parametrize("change", HARMFUL)
@pytest.mark.parametrize("weights", Weights, ids=lambda mode: mode.name)
def test_a_change_during_the_load(path, change, weights):
    file = ModelFile(path)
    HARMFUL[change](path)
    with pytest.raises(ModelFileError, match="overwritten while in use"):
        Context(file, ContextSettings(device=Device.CPU, threads=3, weights=weights))
    with pytest.raises(ModelFileError, match="overwritten while in use"):
        file.decode(file.tensors()[-1])


@pytest.mark.parametrize("change", HARMFUL)
def test_a_step_that_read_a_changed_file_is_undone(path, change):
    context = open_context(path, threads=3, weights=Weights.MAPPED)
    sequence = context.create_sequence()
    HARMFUL[change](path)
    with pytest.raises(ModelFileError, match="overwritten while in use"):
        extend(context, sequence, range(3, 40))
    assert context.sequence_length(sequence) == 0


@pytest.mark.parametrize("change", HARMFUL)
def test_the_header_is_as_it_was_opened(path, llm, change):
    file = ModelFile(path)
    tensors, types = file.tensors(), file.integers("tokenizer.ggml.token_type")
    HARMFUL[change](path)
    assert (file.tensors(), file.integers("tokenizer.ggml.token_type")) == (tensors, types)
    assert Tokenizer(file).size == llm.n_vocab()


def test_an_adapter_that_changes_during_the_load(path):
    adapter = ModelFile(name := TinyAdapter(MODEL).write(path.with_name("adapter.gguf")))
    os.truncate(name, 0)
    with pytest.raises(ModelFileError, match=r"adapter\.gguf was shortened"):
        Context(ModelFile(path), ContextSettings(device=Device.CPU, adapter=adapter))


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
    for each in (*parts, adapter):
        llm = Llama(parts[0], device="cpu", lora_path=adapter)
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
        if llm.core_model.runner.scheduler.context.has_logits:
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
        llm = Llama(path, device="cuda", use_mmap=False)
        path.write_bytes(b"")
        ask()
        machine.set_faults("--fail launch:1:719")
        ask()
        ask()
    """
    run = run_python(program, "--fast")
    if "built without CUDA" in run.stderr or "error 209" in run.stderr:
        pytest.skip("The engine was built with no code for the simulated card")
    assert run.returncode == 0, run.stderr
    healthy, failed, again = run.stdout.splitlines()
    assert healthy == f"{answer} cuda:0"
    for message in (failed, again):
        assert re.search(
            r"CUDA error 719.*model\.gguf was shortened.*load the model again", message
        )
