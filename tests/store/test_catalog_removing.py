"""Removing frees all that is ours alone, and nothing else."""

import json
import os
import shutil
import time
from pathlib import Path

import huggingface_hub
import pytest

from support.hf_models import make_llama_folder
from support.hub_server import folder_contents
from support.ollama_store import add_to_store
from surefoot.errors import InvalidArgumentError, ModelNotFoundError
from surefoot.store import catalog, convert_model, fetch_model, resolve_model
from surefoot.store.cache import cache_root


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return make_llama_folder(tmp_path_factory.mktemp("checkpoint") / "tiny")


def names():
    return [entry.name for entry in catalog.entries()]


def test_files_go_with_the_last_of_their_names(world, weights):
    world.hub.publish("acme/m", {"m-Q4_K_M.gguf": weights})
    world.hub.publish("acme/m", {"m-Q4_K_M.gguf": weights}, branch="v1")
    resolve_model("acme/m", revision="v1")
    path = resolve_model("acme/m")
    catalog.copy("hf.co/acme/m", "mine")
    removals = [catalog.remove(name) for name in ("acme/m@v1", "acme/m")]
    assert [(each.freed, each.used_by) for each in removals] == [(0, {"mine"})] * 2
    assert (names(), path.read_bytes()) == (["mine"], weights)
    assert catalog.remove("mine").freed == len(weights)
    scan = huggingface_hub.scan_cache_dir(os.environ["HF_HUB_CACHE"])
    assert (world.held(), list(scan.repos), scan.warnings) == ([], [], [])
    with pytest.raises(ModelNotFoundError, match="'mine' not found"):
        catalog.remove("mine")


def test_what_other_programs_downloaded_stays(world, weights, tmp_path):
    world.hub.publish("acme/m", {"m-Q4_K_M.gguf": weights, "m-Q8_0.gguf": weights + b"8"})
    theirs = Path(huggingface_hub.hf_hub_download("acme/m", "m-Q4_K_M.gguf"))
    assert names() == []
    assert resolve_model("acme/m") == theirs
    ours = resolve_model("acme/m:Q8_0")
    chosen = fetch_model("acme/m:Q8_0", local_dir=tmp_path / "mine")
    assert catalog.remove("acme/m").foreign == [theirs]
    assert catalog.remove("acme/m:Q8_0").freed == len(weights) + 1
    assert (names(), ours.exists(), theirs.exists(), chosen.exists()) == ([], False, True, True)
    scan = huggingface_hub.scan_cache_dir(os.environ["HF_HUB_CACHE"])
    assert (scan.size_on_disk, scan.warnings) == (len(weights), [])


def test_a_users_files_and_ollamas_store_stay(world, weights):
    add_to_store(world.ollama, "registry.ollama.ai/library/theirs/latest", model=weights)
    (world.work / "own.gguf").write_bytes(weights)
    before = folder_contents(world.ollama), folder_contents(world.work)
    catalog.copy("theirs", "a")
    catalog.create_from("b", catalog.Recipe("own.gguf"), world.work)
    assert [catalog.remove(name).freed for name in "ab"] == [0, 0]
    with pytest.raises(InvalidArgumentError, match="Ollama's own store"):
        catalog.remove("theirs")
    with pytest.raises(ModelNotFoundError):
        catalog.remove("own.gguf")
    assert (folder_contents(world.ollama), folder_contents(world.work)) == before


def test_conversions_go_with_their_sources(world, checkpoint, tmp_path):
    world.hub.publish("acme/tiny", checkpoint)
    resolve_model("acme/tiny")
    half = resolve_model("acme/tiny:f16")
    assert catalog.remove("acme/tiny").used_by == {"acme/tiny:f16"}
    assert catalog.require("acme/tiny:f16").size == catalog.remove("acme/tiny:f16").freed
    assert (world.held(), half.exists()) == ([], False)

    output = convert_model("acme/tiny", tmp_path / "out.gguf")
    assert catalog.remove("acme/tiny").freed
    before, converted = folder_contents(checkpoint), resolve_model(checkpoint)
    assert (names(), [each.path for each in catalog.leftovers()]) == ([], [converted])
    assert catalog.remove_conversions(str(checkpoint)).freed
    assert (world.held(), output.exists(), folder_contents(checkpoint)) == ([], True, before)


def test_the_cache_of_a_version_without_a_catalogue(world, weights, checkpoint):
    """It had the same downloads, conversions and listings, but no names or receipts."""
    world.hub.publish("acme/tiny", checkpoint)
    world.hub.publish(
        "acme/m", {f"m-{t}.gguf": weights + t.encode() for t in ("Q4_K_M", "Q8_0", "F16")}
    )
    theirs = Path(huggingface_hub.hf_hub_download("acme/m", "m-F16.gguf"))
    os.utime(theirs, (long_ago := time.time() - 30 * 86400, long_ago))
    used = ["acme/m", "acme/m:F16", "acme/m:Q8_0", "acme/tiny", "acme/tiny:f16"]
    paths = [resolve_model(name) for name in used]
    for folder in ("pulled", "fetched"):
        shutil.rmtree(cache_root() / folder)
    for listing in cache_root().glob("listings/*/*.json"):
        record = json.loads(listing.read_text())
        kept = ("revision", "commit", "files", "saved_ns")
        listing.write_text(json.dumps({key: record[key] for key in kept}))
    world.hub.reachable = False
    assert {entry.name: entry.path for entry in catalog.entries()} == dict(
        zip(used, paths, strict=True)
    )
    for name in used:
        catalog.remove(name)
    assert (names(), world.held()) == ([], [theirs.resolve()])
