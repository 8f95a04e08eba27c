"""Projectors from the hub and Ollama's registry, and what the catalogue does with them."""

import hashlib
import json

import pytest

from support.commands import run_command
from support.hub_server import Fault
from support.ollama_store import add_to_store
from support.projector_files import lay_out, seeing, text_only, tower
from surefoot import store
from surefoot.errors import DownloadError, ModelError, ModelNotFoundError
from surefoot.store import catalog
from surefoot.store.catalog.preparing import prepared
from surefoot.store.entry import Entry
from surefoot.store.projectors import can_see, projector_of

REPO = "acme/See-2B-GGUF"
FORMATS = {f"mmproj-{name}.gguf": tower(seed=at) for at, name in enumerate(["F16", "Q8_0", "F32"])}
FILES = {"See-2B-Q4_K_M.gguf": seeing(), "Q8_0/See-2B-Q8_0.gguf": seeing("Eight"), **FORMATS}
USUAL = FORMATS["mmproj-F16.gguf"]


def resolved(name=REPO):
    return store.resolve(name, progress=False)


def brought(entry, given=None):
    return projector_of(entry, given).path().read_bytes()


def test_it_is_downloaded_when_needed_from_the_models_commit_and_then_works_offline(world):
    world.hub.publish(REPO, FILES)
    entry = resolved()
    world.hub.publish(REPO, FILES | {"mmproj-F16.gguf": tower(seed=9)})
    world.hub.requests.clear()
    projector = projector_of(entry)
    assert (projector.here, projector.size, world.hub.requests) == (None, len(USUAL), [])
    assert world.hub.downloads == ["See-2B-Q4_K_M.gguf"]
    world.hub.reachable = False
    with pytest.raises(DownloadError, match=r"To see pictures, the model needs mmproj-F16\.gguf"):
        projector.path()
    world.hub.reachable = True
    assert brought(entry) == USUAL
    world.hub.requests.clear()
    assert brought(resolved()) == brought(Entry("", entry.path.resolve())) == USUAL
    assert world.hub.requests == []
    assert catalog.require(REPO).size == len(seeing()) + len(USUAL)


def test_pull_brings_it_and_the_last_name_frees_it(world):
    world.hub.publish(REPO, FILES)
    run_command("pull", "--no-mmproj", REPO).output  # noqa: B018
    assert world.hub.downloads == ["See-2B-Q4_K_M.gguf"]
    catalog.copy(REPO, "second")
    seen = []
    catalog.pull(REPO, seen.append)
    assert (seen[-1].file, seen[-1].completed) == ("mmproj-F16.gguf", len(USUAL))
    assert run_command("pull", f"{REPO}:Q8_0").status == 0
    assert world.hub.downloads.count("mmproj-F16.gguf") == 1
    listed = json.loads(run_command("list", "--json").output)
    assert [each["vision"] for each in listed] == [True] * 3
    world.hub.reachable = False
    for removed, left in [(REPO, "second"), ("second", f"{REPO}:Q8_0")]:
        catalog.remove(removed)
        assert brought(catalog.require(left)) == USUAL
    catalog.remove(f"{REPO}:Q8_0")
    assert world.held() == []


def test_a_download_that_was_cut_off_goes_with_its_model(world):
    world.hub.publish(REPO, FILES)
    entry = resolved()

    def stop(name, done, size):
        if done:
            raise KeyboardInterrupt

    world.hub.faults.append(Fault("file", cut_after=30_000))
    with pytest.raises(KeyboardInterrupt):
        projector_of(entry).path(on_download=stop)
    assert len(world.held()) == 2
    world.hub.reachable = False
    assert catalog.pull(REPO).path == entry.path
    catalog.remove(REPO)
    assert world.held() == []


@pytest.mark.parametrize("place", ["local_dir", "cache_dir"])
def test_a_model_in_a_folder_of_the_users_finds_it_by_its_path(place, world):
    for repo, seed in [(REPO, 0), ("acme/Look-GGUF", 5)]:
        model = f"{repo[5:]}-Q4_K_M.gguf"
        world.hub.publish(repo, {model: seeing(repo), "mmproj-F16.gguf": tower(seed=seed)})
    paths = [
        store.fetch_model(repo, progress=False, **{place: "mine"})
        for repo in (REPO, "acme/Look-GGUF")
    ]
    for _ in range(2):  # The second must not replace the first, whose name it has.
        assert [brought(Entry("", path)) for path in paths] == [tower(), tower(seed=5)]
        world.hub.reachable = False
    assert projector_of(Entry("", paths[0])).here.is_relative_to(world.work / "mine")


def test_a_repository_of_several_models(world):
    files = {f"{name}-Q8_0.gguf": seeing(name) for name in ("See-2B", "See-7B", "Chat-2B")}
    files |= {"mmproj-See-2B-F16.gguf": tower(), "mmproj-See-7B-F16.gguf": tower(seed=1)}
    files |= {"old/model-Q4_0.gguf": seeing(), "old/mmproj-model-f16.gguf": tower(seed=2)}
    world.hub.publish("acme/all", files)
    found = {
        name: Entry("", store.fetch_model("acme/all", f"*{name}*", progress=False))
        for name in ("See-7B", "old/model", "Chat")
    }
    assert (brought(found["See-7B"]), brought(found["old/model"])) == (tower(seed=1), tower(seed=2))
    assert not can_see(found["Chat"])


def test_one_that_proves_unusable_leaves_a_text_model(world):
    world.hub.publish(REPO, {"See-2B-Q4_0.gguf": seeing(), "mmproj.gguf": tower(kind="resampler")})
    assert "resampler" in projector_of(catalog.pull(REPO)).reason


def test_another_programs_download_is_found_without_the_hub(world):
    from huggingface_hub import snapshot_download

    commit = world.hub.publish(REPO, FILES)
    snapshot = world.work.parent / f"hub-cache/models--{REPO.replace('/', '--')}/snapshots/{commit}"
    lay_out(snapshot, {name: FILES[name] for name in ("Q8_0/See-2B-Q8_0.gguf", "mmproj-Q8_0.gguf")})
    assert snapshot_download(REPO, revision=commit, local_files_only=True) == str(snapshot)
    world.hub.reachable = False
    assert brought(Entry("", snapshot / "Q8_0/See-2B-Q8_0.gguf")) == FILES["mmproj-Q8_0.gguf"]


def test_one_is_named_by_its_file_or_its_repository(world):
    world.hub.publish(REPO, FILES)
    world.hub.publish("acme/eyes", {"mmproj-a-F32.gguf": tower(seed=7), "mmproj-b.gguf": USUAL})
    entry = resolved()
    assert brought(entry, "*Q8_0*") == FILES["mmproj-Q8_0.gguf"]
    assert brought(entry) == FILES["mmproj-Q8_0.gguf"]  # It saves a download.
    for given in ("acme/eyes:F32", "https://huggingface.co/acme/eyes/blob/main/mmproj-a-F32.gguf"):
        assert brought(entry, given) == tower(seed=7)
    with pytest.raises(ModelNotFoundError, match="several projectors; name one of: mmproj-a"):
        projector_of(entry, "acme/eyes")
    assert store.fetch_projector(REPO, "*F32*", local_dir="here", progress=False) == (
        world.work / "here/mmproj-F32.gguf"
    )
    catalog.remove(REPO)
    assert world.held() == []


def test_a_manifests_layer(world):
    world.registry.add("library/see:latest", model=seeing(), projector=tower())
    for name, layer in [("good", tower(seed=1)), ("odd", tower(kind="resampler"))]:
        add_to_store(
            world.ollama, f"ollama.com/library/{name}/latest", model=seeing(), projector=layer
        )
    assert brought(catalog.pull("see")) == tower()
    assert brought(good := catalog.require("good")) == tower(seed=1)
    assert prepared(good)[0] == {"mmproj": str(good.projector)}
    assert "resampler" in projector_of(catalog.require("odd")).reason
    for name in ("good", "odd"):
        shown = run_command("show", name).output.encode()
        assert run_command("create", "again", "-f", "-", stdin=shown).status == 0
        assert catalog.require("again").projector == catalog.require(name).projector
    catalog.remove("see")
    assert world.held() == []


def test_a_modelfile_names_it_in_either_of_two_from_lines(world):
    lay_out(world.work, {"a.gguf": seeing(), "eyes.gguf": tower(), "wide.gguf": tower(width=128)})

    def create(*names):
        text = "".join(f"FROM ./{name}.gguf\n" for name in names)
        return run_command("create", "mine", "-f", "-", stdin=text.encode())

    for order in (("a", "eyes"), ("eyes", "a")):
        assert create(*order).status == 0
        assert run_command("show", "mine").output == "".join(
            f"FROM {world.work / name}\n" for name in ("a.gguf", "eyes.gguf")
        )
    assert brought(catalog.create("child", source="mine")) == tower()
    assert "wide.gguf cannot be the projector" in create("a", "wide").error
    assert "a.gguf cannot be the projector" in create("a", "a").error
    assert "does not exist" in create("a", "absent").error
    assert "is a projector, not a model" in create("eyes").error
    assert "Line 3" in create("a", "eyes", "eyes").error
    assert "which Surefoot did not download" in run_command("rm", "child", "mine").output
    assert (world.work / "eyes.gguf").exists()


def test_a_model_that_is_quantized_keeps_its_projector(world):
    world.hub.publish(REPO, FILES)
    entry = catalog.create("small", source=resolved(), weight_format="q4_0")
    catalog.remove(REPO)
    assert brought(entry) == USUAL
    catalog.remove("small")
    assert world.held() == []


def test_an_upload_keeps_only_a_projector_that_fits(world):
    def upload(**files):
        digests = {}
        for name, data in files.items():
            digests[name] = f"sha256:{hashlib.sha256(data).hexdigest()}"
            with catalog.BlobWriter(digests[name]) as blob:
                blob.write(data)
        return catalog.create("mine", files=digests)

    assert brought(upload(a=seeing(), b=tower())) == tower()
    assert not can_see(upload(a=text_only()))
    assert not can_see(upload(a=seeing(), b=tower(kind="resampler")))
    with pytest.raises(ModelError, match="cannot be the projector of mine"):
        upload(a=seeing(), b=tower(width=128))
