import shutil

import huggingface_hub
import pytest
from store_checks import raises_one_line

from support.hf_models import edit_json, make_llama_folder
from support.hub_server import folder_contents, stand_in_hub
from surefoot.errors import (
    DownloadError,
    InvalidArgumentError,
    ModelNotFoundError,
    ModelWarning,
    StorageError,
    UnsupportedModelError,
)
from surefoot.store import convert_model, fetch_model, resolve_model

GGUFS = {"m-Q4_K_M.gguf": b"four", "big/m-Q8_0.gguf": b"eight", "README.md": b"read me"}

PARTS = {f"Q8_0/m-Q8_0-0000{number}-of-00003.gguf": b"part %d" % number for number in (1, 2, 3)}
FIRST, SECOND, THIRD = PARTS


@pytest.fixture(autouse=True)
def hub(tmp_path):
    with stand_in_hub(tmp_path) as hub:
        hub.publish("acme/gguf", GGUFS)
        yield hub


@pytest.fixture
def folder(tmp_path):
    return make_llama_folder(tmp_path / "tiny")


def test_only_the_chosen_file_is_downloaded(hub, capfd):
    huggingface_hub.utils.enable_progress_bars()
    assert resolve_model("acme/gguf", progress=False).read_bytes() == b"four"
    assert hub.downloads == ["m-Q4_K_M.gguf"]
    assert capfd.readouterr() == ("", "")
    assert not huggingface_hub.utils.are_progress_bars_disabled()


def test_a_tag_or_a_glob_picks_the_file():
    assert resolve_model("acme/gguf:q8_0").read_bytes() == b"eight"
    assert resolve_model("acme/gguf", "*Q8_0.gguf").read_bytes() == b"eight"
    with raises_one_line(InvalidArgumentError, "either"):
        resolve_model("acme/gguf:q8_0", "*.gguf")


def test_a_downloaded_file_needs_no_request_however_it_is_named(hub):
    path = resolve_model("acme/gguf")
    hub.requests.clear()
    assert resolve_model("acme/gguf") == resolve_model("acme/gguf:Q4_K_M") == path
    assert fetch_model("acme/gguf", "m-*") == path
    assert hub.requests == []


def test_naming_a_branch_refreshes(hub):
    first = hub.publish("acme/gguf", GGUFS)
    resolve_model("acme/gguf")
    hub.publish("acme/gguf", GGUFS | {"m-Q4_K_M.gguf": b"newer"})
    assert resolve_model("acme/gguf").read_bytes() == b"four"
    assert resolve_model("acme/gguf", revision="main").read_bytes() == b"newer"
    hub.requests.clear()
    assert resolve_model("acme/gguf").read_bytes() == b"newer"
    assert resolve_model("acme/gguf", revision=first).read_bytes() == b"four"
    assert hub.requests == []


def test_another_branch_leaves_the_default_alone(hub):
    hub.publish("acme/gguf", {"m-Q4_K_M.gguf": b"trial"}, branch="trial")
    assert resolve_model("acme/gguf", revision="trial").read_bytes() == b"trial"
    assert resolve_model("acme/gguf").read_bytes() == b"four"


def test_a_file_from_a_newer_commit_does_not_hide_an_older_one(hub):
    resolve_model("acme/gguf")
    hub.publish("acme/gguf", GGUFS | {"m-F16.gguf": b"sixteen"})
    assert resolve_model("acme/gguf:F16").read_bytes() == b"sixteen"
    hub.requests.clear()
    assert resolve_model("acme/gguf").read_bytes() == b"four"
    assert hub.requests == []


def test_a_failed_refresh_warns_and_uses_the_cache(hub):
    path = resolve_model("acme/gguf")
    hub.reachable = False
    with pytest.warns(ModelWarning, match="cached copy"):
        assert resolve_model("acme/gguf", revision="main") == path


def test_another_programs_download_is_found_offline(hub):
    huggingface_hub.hf_hub_download("acme/gguf", "big/m-Q8_0.gguf")
    hub.reachable = False
    assert fetch_model("acme/gguf", "*Q8_0.gguf").read_bytes() == b"eight"


def test_a_damaged_cache_heals(tmp_path):
    resolve_model("acme/gguf").resolve().unlink()
    assert resolve_model("acme/gguf").read_bytes() == b"four"
    (listing,) = (tmp_path / "surefoot-cache/v1/listings").rglob("*.json")
    listing.write_text("{")
    assert resolve_model("acme/gguf").read_bytes() == b"four"


def test_local_dir_and_additional_files(hub, tmp_path):
    local = tmp_path / "local"
    path = fetch_model("acme/gguf", "*Q8_0*", additional_files=["*.md"], local_dir=local)
    assert path == local / "big" / "m-Q8_0.gguf"
    assert (local / "README.md").read_bytes() == b"read me"
    hub.requests.clear()
    assert fetch_model("acme/gguf", "*Q8_0*", additional_files=["*.md"], local_dir=local) == path
    assert hub.requests == []
    with raises_one_line(ModelNotFoundError, "*.txt"):
        fetch_model("acme/gguf", additional_files=["*.txt"])


def test_local_dir_does_not_mistake_another_repositorys_file(hub, tmp_path):
    hub.publish("other/gguf", {"m-Q4_K_M.gguf": b"FOUR"})
    for repo_id, content in [("acme", b"four"), ("other", b"FOUR"), ("acme", b"four")]:
        assert fetch_model(f"{repo_id}/gguf", local_dir=tmp_path / "local").read_bytes() == content


@pytest.mark.parametrize(
    "wanted",
    [
        {},
        {"filename": "*Q8_0*"},
        {"filename": THIRD},
        {"filename": FIRST, "additional_files": [SECOND, THIRD]},
    ],
)
@pytest.mark.parametrize("place", ["cache_dir", "local_dir"])
def test_every_part_of_a_split_model_is_downloaded_once(hub, tmp_path, wanted, place):
    hub.publish("acme/split", PARTS | {"m-Q2_K.gguf": b"two"})
    wanted = wanted | {place: tmp_path / "models"}
    path = fetch_model("acme/split", **wanted)
    assert path.read_bytes() == b"part 1"
    assert [each.read_bytes() for each in sorted(path.parent.iterdir())] == list(PARTS.values())
    assert hub.downloads == list(PARTS)
    hub.requests.clear()
    assert fetch_model("acme/split", **wanted) == path
    assert hub.requests == []


def test_a_part_that_the_repository_lacks_is_named_before_any_download(hub):
    hub.publish("acme/split", {name: PARTS[name] for name in (FIRST, THIRD)})
    with raises_one_line(ModelNotFoundError, f"acme/split lacks {SECOND}"):
        resolve_model("acme/split")
    assert hub.downloads == []


def test_a_part_that_the_cache_lacks_is_named_or_fetched(hub):
    hub.publish("acme/split", PARTS)
    path = resolve_model("acme/split")
    (path.parent.parent / SECOND).resolve().unlink()
    hub.reachable = False
    with raises_one_line(DownloadError, f"{SECOND} is missing", "check the connection"):
        resolve_model("acme/split")
    hub.reachable = True
    assert resolve_model("acme/split") == path
    assert hub.downloads == [*PARTS, SECOND]


def test_cache_dir(hub, tmp_path):
    path = fetch_model("acme/gguf", cache_dir=tmp_path / "elsewhere")
    assert path.is_relative_to(tmp_path / "elsewhere")
    hub.requests.clear()
    assert fetch_model("acme/gguf", cache_dir=tmp_path / "elsewhere") == path
    assert hub.requests == []


def test_safetensors_download_only_what_conversion_reads(hub, folder):
    needed = folder_contents(folder)
    unneeded = ["onnx/model.onnx", "pytorch_model.bin", "consolidated.safetensors", "trainer.json"]
    hub.publish("acme/tiny", needed | dict.fromkeys(unneeded, b"unneeded"))
    path = resolve_model("acme/tiny", progress=False)
    assert sorted(hub.downloads) == sorted(needed)
    assert path.read_bytes() == convert_model(folder, progress=False).read_bytes()


def test_a_conversion_outlives_its_sources(hub, folder, tmp_path):
    hub.publish("acme/tiny", folder)
    path = resolve_model("acme/tiny", progress=False)
    hub.requests.clear()
    half = resolve_model("acme/tiny:F16", progress=False)
    shutil.rmtree(tmp_path / "hub-cache")
    assert resolve_model("acme/tiny") == path
    assert resolve_model("acme/tiny", weight_format="f16") == half != path
    assert convert_model("acme/tiny", tmp_path / "copy.gguf").read_bytes() == path.read_bytes()
    assert hub.requests == []
    with raises_one_line(ModelNotFoundError, "IQ2_XS", "q8_0, f16"):
        resolve_model("acme/tiny:IQ2_XS")


def test_a_repository_of_both_kinds_prefers_its_gguf(hub, folder):
    hub.publish("acme/both", folder_contents(folder) | GGUFS)
    assert resolve_model("acme/both").read_bytes() == b"four"
    assert resolve_model("acme/both", weight_format="f16").read_bytes().startswith(b"GGUF")
    assert convert_model("acme/both").read_bytes().startswith(b"GGUF")
    with raises_one_line(ModelNotFoundError, "no model to convert"):
        convert_model("acme/gguf")


def test_an_architecture_is_refused_before_its_weights_are_downloaded(hub, folder):
    edit_json(folder / "config.json", model_type="mamba")
    hub.publish("acme/tiny", folder)
    with raises_one_line(UnsupportedModelError, "mamba", "gemma, gemma2", "llama"):
        resolve_model("acme/tiny")
    assert hub.downloads == ["config.json"]


def test_missing_repository_or_revision():
    with pytest.raises(ModelNotFoundError, match=r"^Model path does not exist: acme/none\b.*hub"):
        resolve_model("acme/none")
    with raises_one_line(ModelNotFoundError, "no repository acme/none"):
        fetch_model("acme/none")
    with raises_one_line(ModelNotFoundError, "no such revision"):
        fetch_model("acme/gguf", revision="absent")


def test_gated_repository(hub):
    hub.publish("acme/gated", GGUFS, gated=True)
    with raises_one_line(DownloadError, "acme/gated is gated", "HF_TOKEN"):
        resolve_model("acme/gated")


def test_offline_and_not_cached(hub, monkeypatch):
    hub.reachable = False
    with raises_one_line(DownloadError, "not cached", "check the connection"):
        resolve_model("acme/gguf")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with raises_one_line(DownloadError, "not cached", "HF_HUB_OFFLINE"):
        resolve_model("acme/gguf")


def test_an_unwritable_download_folder(tmp_path):
    (tmp_path / "file").touch()
    with raises_one_line(StorageError, "Cannot save acme/gguf", "writable folder"):
        fetch_model("acme/gguf", local_dir=tmp_path / "file" / "models")
