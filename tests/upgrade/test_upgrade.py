"""The last release stores, and this one opens. `scripts/test --full upgrade` builds it."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import storing
from storing import HI, PROMPT, SAMPLED

from support.commands import run_command
from support.hf_models import make_llama_folder
from support.replies import text_of
from support.scheduling import record_batches
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import TinyModel
from surefoot import Llama, LlamaDiskCache

pytestmark = pytest.mark.full


def write_requests(path, count):
    line = {"method": "POST", "url": "/v1/completions", "body": {"prompt": "a", "max_tokens": 4}}
    path.write_text("".join(json.dumps(line | {"custom_id": str(n)}) + "\n" for n in range(count)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (released := os.environ.get("SUREFOOT_RELEASED")):
        pytest.skip("SUREFOOT_RELEASED is not set")
    folder = tmp_path_factory.mktemp("stored")
    model = TinyModel("F32").write(folder / "model.gguf")
    TinyAdapter(TinyModel("F32")).write(folder / "adapter.gguf")
    make_llama_folder(folder / "checkpoint")
    write_requests(folder / "in.jsonl", 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUREFOOT_CACHE", str(folder / "cache"))
        variables = {**os.environ, "PYTHONPATH": released}
        variables.pop("SUREFOOT_LIB_PATH", None)
        batch = ["-m", "surefoot", "batch", model, folder / "in.jsonl", folder / "out.jsonl"]
        for words in ([storing.__file__, folder], batch):
            subprocess.run([sys.executable, *words], env=variables, check=True)
        assert json.loads((folder / "facts.json").read_text())["version"] == "0.1.0"
        yield folder


def test_a_conversion_is_used_as_it_is(folder):
    facts = json.loads((folder / "facts.json").read_text())
    before = Path(facts["converted"]).stat().st_mtime_ns
    with Llama(folder / "checkpoint") as llm:
        llm.eval(PROMPT)
        assert (llm.model_path, Path(llm.model_path).stat().st_mtime_ns) == (
            facts["converted"],
            before,
        )
        np.testing.assert_array_equal(llm.scores[-1], np.float32(facts["logits"]))


@pytest.mark.parametrize("source", ["state", "ram", "disk"])
@pytest.mark.parametrize("name", storing.load_options(Path()))
def test_states_and_caches_spare_the_prompt(folder, monkeypatch, name, source):
    options = storing.load_options(folder)[name]
    expected = text_of(Llama(folder / "model.gguf", **options)([*PROMPT, 9], **SAMPLED))
    llm = Llama(folder / "model.gguf", **options)
    state, ram = pickle.loads((folder / f"{name}.pickle").read_bytes())
    if source == "state":
        llm.load_state(state)
    else:
        llm.set_cache(ram if source == "ram" else LlamaDiskCache(folder / name))
    batches = record_batches(monkeypatch)
    assert text_of(llm([*PROMPT, 9], **SAMPLED)) == expected
    assert len(batches[0]) == 1


def test_pickles_behave_as_new_objects_do(folder):
    def behaviour(objects):
        llm = objects["llm"]
        scores = objects["processors"](np.arange(5), np.zeros(4, np.float32))
        return [
            text_of(llm.create_chat_completion(HI, max_tokens=12)),
            text_of(objects["named"](llama=llm, messages=HI, **SAMPLED)),
            text_of(llm("a", grammar=objects["gbnf"], seed=1)),
            json.loads(text_of(llm("a", grammar=objects["schema"], seed=1))),
            (llm.metadata["general.name"], vars(llm.draft_model)),
            objects["tokenizer"].encode("Hello"),
            (objects["formatted"], scores.tolist(), objects["criteria"], repr(objects["error"])),
        ]

    stored = pickle.loads((folder / "objects.pickle").read_bytes())
    again = pickle.loads(pickle.dumps(stored))
    fresh = storing.public_objects(folder / "model.gguf")
    assert behaviour(stored) == behaviour(again) == behaviour(fresh)


def test_pickles_with_options_that_are_refused_now(folder):
    models = [*pickle.loads((folder / "idle.pickle").read_bytes()), Llama(folder / "model.gguf")]
    assert len(models) == 3
    assert len({text_of(llm(PROMPT, **SAMPLED)) for llm in models}) == 1


def test_a_batch_resumes(folder):
    before = (output := folder / "out.jsonl").read_text()
    write_requests(folder / "in.jsonl", 3)
    assert run_command("batch", folder / "model.gguf", folder / "in.jsonl", output).status == 0
    assert (after := output.read_text()).startswith(before)
    assert [json.loads(line)["custom_id"] for line in after[len(before) :].splitlines()] == ["2"]
