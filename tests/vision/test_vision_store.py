"""Projectors that are converted from safetensors, and models that arrive by name and then see."""

import hashlib
import json
import shutil

import pytest

from support.catalogue import empty_catalogue
from support.commands import run_command
from support.hf_vision import VISION_FAMILIES
from support.hub_server import folder_contents
from support.ollama_store import add_to_store
from support.pictures import asking, base64_of, noise
from support.projector_files import seeing, tower
from support.tiny_vision import SeeingModel
from surefoot import Llama, store
from surefoot.errors import ModelFileError, PictureError
from surefoot.store import catalog
from surefoot.store.cache import cache_root
from surefoot.store.entry import Entry
from surefoot.store.projectors import can_see, projector_of

pytestmark = pytest.mark.full

REPO = "acme/see"


@pytest.fixture
def world(tmp_path):
    with empty_catalogue(tmp_path) as surroundings:
        yield surroundings


@pytest.fixture
def folder(world):
    return shutil.copytree(VISION_FAMILIES["smolvlm"].folder(), world.work / "see")


def answer(llm):
    with llm:
        messages = [asking(noise(), "What?")]
        reply = llm.create_chat_completion(messages, temperature=0, max_tokens=4, logprobs=True)
    return reply["choices"][0]["logprobs"]


def conversions():
    return sorted(path.stem.rpartition("-")[2] for path in cache_root().glob("converted/*.gguf"))


def test_every_way_to_the_same_safetensors_sees_the_same(world, folder):
    world.hub.publish(REPO, folder)
    with Llama(folder) as llm:
        llm("Text", max_tokens=1)
        assert llm.can_see
    assert conversions() == ["q8_0"]
    expected = answer(Llama(folder))
    assert conversions() == ["mmproj_f16", "q8_0"]
    assert answer(Llama(REPO)) == expected
    for source, output in [(folder, "a/model.gguf"), (REPO, "b/see-Q8_0.gguf")]:
        outcome = run_command("convert", source, "-o", output)
        assert (outcome.output, "mmproj-" in outcome.stderr) == (f"{output}\n", True)
        assert answer(Llama(output)) == expected
    digests = {}
    for name, data in folder_contents(folder).items():
        digests[name] = f"sha256:{hashlib.sha256(data).hexdigest()}"
        with catalog.BlobWriter(digests[name]) as blob:
            blob.write(data)
    catalog.create("uploaded", files=digests)
    catalog.create_from("made", catalog.Recipe("./see"), world.work)
    shutil.rmtree(folder)
    world.hub.reachable = False
    for name in ("uploaded", "made", REPO):
        assert answer(Llama(name)) == expected
        catalog.remove(name)
    assert world.held() == []


def test_a_conversion_without_a_projector_gains_one_from_its_own_commit(world, folder):
    """The last release left just this: no projector, and no note of the origin."""
    world.hub.publish(REPO, folder)
    entry = store.resolve(REPO, progress=False)
    assert not (cache_root() / "origins").exists()
    world.hub.publish(REPO, {"README.md": b"Moved"})
    shutil.rmtree(world.work.parent / "hub-cache")
    before = entry.path.stat()
    assert answer(Llama(REPO)) == answer(Llama(folder))
    assert entry.path.stat().st_mtime_ns == before.st_mtime_ns


def test_pull_converts_it_and_a_users_download_folder_is_used_again(world, folder):
    world.hub.publish(REPO, folder)
    path = store.fetch_model(REPO, local_dir="mine", progress=False)
    projector_of(Entry("", path)).path().unlink()
    assert world.hub.downloads.count("model.safetensors") == 1
    assert run_command("pull", REPO).status == 0
    assert conversions() == ["mmproj_f16", "q8_0"]


def test_a_folder_that_changes_never_lends_its_new_tower_to_the_old_model(folder):
    old = store.resolve(folder, progress=False)
    (folder / "model.safetensors").touch()
    with pytest.raises(ModelFileError, match="has changed since"):
        projector_of(old).path()
    for _ in range(2):
        projector_of(store.resolve(folder, progress=False)).path()
        (folder / "model.safetensors").touch()
    assert conversions() == ["mmproj_f16", "q8_0"]
    assert run_command("rm", folder).status == 0
    assert conversions() == []


@pytest.mark.filterwarnings("always::surefoot.errors.ModelWarning")
def test_a_tower_that_does_not_convert_leaves_a_text_model(folder):
    assert run_command("convert", folder, "-o", "a/m.gguf", "--no-mmproj").status == 0
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["num_hidden_layers"] += 1
    (folder / "config.json").write_text(json.dumps(config))
    outcome = run_command("convert", folder, "-o", "a/m.gguf")
    assert (outcome.status, "will take only text" in outcome.stderr) == (0, True)
    assert not can_see(store.resolve("a/m.gguf"))


def test_a_repository_of_gguf_files_costs_text_users_no_download(world):
    world.hub.publish(REPO, {"See-Q4_K_M.gguf": seeing(), "mmproj-F16.gguf": tower()})
    world.registry.add("library/see:latest", model=seeing(), projector=tower())
    with Llama.from_pretrained(REPO, "*Q4_K_M*") as llm:
        llm("Text", max_tokens=1)
        assert (llm.can_see, world.hub.downloads) == (True, ["See-Q4_K_M.gguf"])
    assert answer(Llama.from_pretrained(REPO, "*Q4_K_M*")) == answer(Llama("see:latest"))


def test_a_models_own_messages_cannot_name_a_file(world):
    noise().save(path := world.work / "private.png")
    for tag, source in [("inline", base64_of(noise())), ("path", str(path))]:
        messages = json.dumps([{"role": "user", "content": "", "images": [source]}]).encode()
        world.registry.add(
            f"library/see:{tag}", model=seeing(), projector=tower(), messages=messages
        )
    assert answer(Llama("see:inline"))
    with pytest.raises(PictureError, match="no URL or path is opened"):
        answer(Llama("see:path"))


def test_a_tower_inside_one_of_ollamas_models(world):
    gemma = SeeingModel("gemma3")
    settings = {k: v for k, v in gemma.tower.metadata.items() if k.startswith("clip.vision.")}
    gemma.text.metadata |= {k.replace("clip.", "gemma3."): v for k, v in settings.items()}
    gemma.text.tensors |= gemma.tower.tensors
    model, projector = gemma.write(world.work)
    add_to_store(world.ollama, "ollama.com/library/see/latest", model=model.read_bytes())
    assert answer(Llama("see")) == answer(Llama(model, mmproj=projector))
    assert [each["vision"] for each in json.loads(run_command("list", "--json").output)] == [True]
    assert run_command("show", "see").output.count("FROM") == 1
