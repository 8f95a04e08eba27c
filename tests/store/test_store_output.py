"""A conversion replaces nothing but a GGUF file of the user's own."""

import os
import shutil
import stat

import pytest
from store_checks import raises_one_line

from support.hf_families import FAMILIES
from support.hub_server import folder_contents, stand_in_hub
from surefoot.errors import InvalidArgumentError
from surefoot.store import convert_model, resolve_model
from surefoot.util.atomic import atomic_write


@pytest.fixture(autouse=True)
def hub(tmp_path):
    with stand_in_hub(tmp_path) as hub:
        yield hub


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FAMILIES["llama"].folder(), tmp_path / "tiny")


def refused(model, output, phrase=""):
    with raises_one_line(InvalidArgumentError, "Cannot write the model", phrase):
        convert_model(model, output, progress=False)


def test_no_source_is_overwritten_by_any_of_its_names(folder, tmp_path):
    (tmp_path / "alias").symlink_to(folder)
    (folder / "added_tokens.json").symlink_to(tmp_path / "empty")
    (tmp_path / "empty").touch()
    before = folder_contents(folder)
    for index, name in enumerate(before):
        (link := tmp_path / f"link{index}.gguf").symlink_to(folder / name)
        refused(folder, folder / name, "source file")
        refused(folder, tmp_path / "alias" / name, "source file")
        refused(tmp_path / "alias", folder / ".." / folder.name / name, "source file")
        if before[name]:
            os.link(folder / name, twin := tmp_path / f"twin{index}.gguf")
            refused(folder, link, "not a GGUF file")
            refused(folder, twin, "not a GGUF file")
    refused(folder, tmp_path / "empty", "source file")
    refused(folder, folder / "adapter_config.json", "source file")
    assert folder_contents(folder) == before


def test_only_a_gguf_file_or_an_empty_one_is_replaced(folder, tmp_path):
    (output := tmp_path / "notes.gguf").write_text("My notes")
    refused(folder, output, "not a GGUF file")
    assert output.read_text() == "My notes"
    output.write_bytes(b"")
    first = convert_model(folder, output, progress=False).read_bytes()
    assert convert_model(folder, output, weight_format="f16", progress=False).read_bytes() != first
    assert convert_model(folder, folder / "beside.gguf", progress=False).read_bytes() == first


def test_a_link_is_replaced_and_its_target_kept(folder, tmp_path):
    (target := tmp_path / "v1.gguf").write_bytes(b"GGUF one")
    (link := tmp_path / "current.gguf").symlink_to(target)
    assert convert_model(folder, link, progress=False).read_bytes() != b"GGUF one"
    assert target.read_bytes() == b"GGUF one"


def test_caches_are_not_written_to(hub, folder, tmp_path):
    hub.publish("acme/tiny", folder)
    hub.publish("acme/gguf", {"m.gguf": b"GGUF theirs"})
    downloaded = resolve_model("acme/gguf")
    elsewhere = shutil.copytree(tmp_path / "hub-cache", tmp_path / "other-cache", symlinks=True)
    moved = elsewhere / downloaded.relative_to(tmp_path / "hub-cache")
    for output in (downloaded, downloaded.resolve(), downloaded.with_name("new.gguf"), moved):
        refused("acme/tiny", output, "hub's cache")
    refused(folder, convert_model(folder, progress=False), "Surefoot's cache")
    refused(folder, tmp_path / "blobs" / f"sha256-{'0' * 64}", "Ollama's store")
    assert (downloaded.read_bytes(), hub.downloads) == (b"GGUF theirs", ["m.gguf"])


def test_a_protected_file_is_not_replaced(folder, tmp_path, monkeypatch):
    (output := tmp_path / "kept.gguf").write_bytes(b"GGUF kept")
    output.chmod(0o444)
    if os.access(output, os.W_OK):  # Root may write anything.
        monkeypatch.setattr(os, "access", lambda *_: False)
    refused(folder, output, "protected")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_permissions(folder, tmp_path, mode):
    (output := tmp_path / "private.gguf").write_bytes(b"GGUF old")
    output.chmod(mode)
    with atomic_write(output) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    assert stat.S_IMODE(convert_model(folder, output, progress=False).stat().st_mode) == mode
    (plain := tmp_path / "plain").touch()
    new = convert_model(folder, tmp_path / "new.gguf", progress=False)
    assert new.stat().st_mode == plain.stat().st_mode
