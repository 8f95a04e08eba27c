"""Pulling from a stand-in for Ollama's registry."""

import json
import subprocess
import sys
import threading

import pytest
from huggingface_hub import constants

from support.hub_server import TOKEN, Fault
from support.split_gguf import write_parts
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import DownloadError, ModelNotFoundError, UnsupportedModelError
from surefoot.store import catalog

NAME = "library/tiny:latest"


def test_a_pull_brings_files_and_defaults_once_and_keeps_the_hubs_token(
    world, weights, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    texts = {"system": "Arr", "license": "Mine", "params": json.dumps({"stop": ["x"]})}
    world.registry.add(NAME, model=weights, projector=b"eyes", config="{}", **texts)
    seen = []
    entry = catalog.pull("tiny", seen.append)
    assert (entry.name, entry.size) == ("tiny:latest", len(weights) + 4)
    assert (entry.path.read_bytes(), entry.projector.read_bytes()) == (weights, b"eyes")
    assert (entry.modelfile.system, entry.modelfile.licenses) == ("Arr", ("Mine",))
    steps = [each.completed for each in seen if each.total == len(weights)]
    assert steps == sorted(steps)
    assert (steps[0], steps[-1]) == (0, len(weights))
    assert world.registry.tokens_seen == []
    world.registry.reachable = False
    assert [catalog.pull("Tiny:latest")] == catalog.entries() == [entry]


def test_a_cut_or_cancelled_pull_carries_on(world, weights):
    world.registry.add(NAME, model=weights)
    world.registry.faults = [
        Fault("manifest", status=503),
        Fault("file", cut_after=30_000, times=2),
    ]
    cancelled = threading.Event()
    with pytest.raises(DownloadError, match="cancelled"):
        catalog.pull(
            "tiny", lambda step: step.completed == 60_000 and cancelled.set(), cancelled=cancelled
        )
    assert catalog.entries() == []
    assert [(each.name, each.size) for each in catalog.leftovers()] == [("tiny:latest", 60_000)]
    assert catalog.pull("tiny").path.read_bytes() == weights
    assert world.registry.sent == len(weights)
    assert catalog.leftovers() == []


def test_what_an_unfinished_pull_left_can_be_removed(world, weights):
    world.registry.add(NAME, model=weights)
    world.hub.publish("acme/m", {"m.gguf": weights})
    for name, source in (("tiny", world.registry), ("acme/m", world.hub)):
        source.faults = [Fault("file", cut_after=30_000), Fault("file", status=403)]
        with pytest.raises(DownloadError, match="403"):
            catalog.pull(name)
        assert catalog.remove(name).freed == 30_000
    assert world.held() == catalog.leftovers() == []


def test_a_blob_with_another_digest_is_never_kept(world, weights):
    world.registry.add(NAME, model=weights)
    world.registry.faults = [Fault("file", body=weights[:-1] + b"?", times=2)]
    with pytest.raises(DownloadError, match="other content than its hash"):
        catalog.pull("tiny")
    assert world.held() == catalog.entries() == []


@pytest.mark.parametrize("body", [b"<html>", b"[]", b'{"layers": [{"digest": "../a"}]}'])
def test_what_is_no_manifest_is_named(world, weights, body):
    world.registry.add(NAME, model=weights)
    world.registry.faults = [Fault("manifest", body=body)]
    with pytest.raises(DownloadError, match="manifest of tiny:latest cannot be read"):
        catalog.pull("tiny")


def test_of_a_list_only_the_gguf_variant_is_downloaded(world, weights):
    world.registry.add_list(NAME, mlx={"tensor": b"A" * 30_000}, ggml={"model": weights})
    assert [catalog.pull("tiny").path] == world.held()
    world.registry.add_list("library/apple:latest", mlx={"tensor": b"A"})
    world.registry.add("library/big:cloud", config="{}")
    for name in ("apple", "big:cloud"):
        with pytest.raises(UnsupportedModelError, match="no GGUF weights"):
            catalog.pull(name)


def test_an_update_replaces_the_files(world, weights):
    world.registry.add(NAME, model=weights)
    world.hub.publish("acme/m", {"m.gguf": weights})
    old = [catalog.pull(name) for name in ("tiny", "hf.co/acme/m")]
    world.registry.add(NAME, model=weights + b"\0")
    world.hub.publish("acme/m", {"m.gguf": weights + b"\0"})
    assert [catalog.pull(entry.name) for entry in old] == old
    assert {catalog.pull(each.name, update=True).path.read_bytes() for each in old} == {
        weights + b"\0"
    }
    assert not old[0].path.exists()
    for entry in old:
        catalog.remove(entry.name)
    assert world.held() == []


def test_a_model_in_parts_of_an_owner_that_the_hub_lacks(world, tmp_path):
    parts = write_parts(TinyModel("F32", SMALL), tmp_path, [4, 4])
    world.registry.add("me/split:1b", model=[part.read_bytes() for part in parts])
    entry = catalog.pull("me/split:1b")
    Llama("me/split:1b", device="cpu", n_threads=1).close()
    size = sum(part.stat().st_size for part in parts)
    assert (entry.size, catalog.remove("me/split:1b").freed) == (size, size)
    assert not entry.path.parent.exists()


def test_only_the_chosen_registry_is_ever_asked(world, tiny_path, monkeypatch):
    for name in (f"{world.hub.url}/a/b", f"127.0.0.1:{world.hub.server_port}/a/b", str(tiny_path)):
        with pytest.raises(ModelNotFoundError, match="A name to pull is"):
            catalog.pull(name)
    monkeypatch.setenv("SUREFOOT_OLLAMA_REGISTRY", "off")
    with pytest.raises(ModelNotFoundError, match="is off"):
        catalog.pull("tiny")
    assert world.hub.requests == world.registry.requests == []


@pytest.mark.full
def test_processes_that_pull_and_remove_at_once_lose_nothing(world, weights):
    for tag in "abcd":
        world.registry.add(f"library/tiny:{tag}", model=weights, system="Arr")
    script = (
        "import sys; from surefoot.store import catalog\n"
        "for _ in range(15):\n"
        "    assert catalog.pull('tiny:d', update=True).modelfile.system == 'Arr'\n"
        "    assert catalog.pull(sys.argv[1]).path.stat().st_size\n"
        "    catalog.remove(sys.argv[1])"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script, f"tiny:{tag}"]) for tag in "abc"]
    assert [process.wait() for process in processes] == [0] * 3
    assert world.registry.sent == len(weights)
    assert catalog.remove("tiny:d").freed == len(weights)
    assert world.held() == []
