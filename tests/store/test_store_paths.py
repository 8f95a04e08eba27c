import os
import subprocess
import sys

import pytest
from store_checks import edited_weights, raises_one_line

from support.hf_models import make_llama_folder
from support.hub_server import stand_in_hub
from surefoot.errors import InvalidArgumentError, ModelNotFoundError
from surefoot.store import convert_model, resolve_model


@pytest.fixture(autouse=True)
def hub(tmp_path):
    with stand_in_hub(tmp_path) as hub:
        yield hub


@pytest.fixture
def folder(tmp_path):
    return make_llama_folder(tmp_path / "tiny")


def test_a_file_is_returned_without_heavy_imports(tmp_path):
    (tmp_path / "model.gguf").touch()
    script = (
        "import sys; from surefoot.store import resolve_model; print(resolve_model('~/model.gguf'))"
        "; print({'huggingface_hub', 'gguf', 'rich'} & set(sys.modules))"
    )
    environment = os.environ | {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.splitlines() == [str(tmp_path / "model.gguf"), "set()"]


@pytest.mark.parametrize(
    "name",
    ["", "model.ggfu", "a/model.GGUF", "a/b/c", "./a", "/a/b", "~nobody/a", "weights/absent"],
)
def test_a_missing_path_never_reaches_the_hub(name, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights").mkdir()
    with pytest.raises(ModelNotFoundError) as caught:
        resolve_model(name)
    assert str(caught.value) == f"Model path does not exist: {name}"
    assert hub.requests == []


def test_a_folder_of_gguf_files_is_chosen_from(tmp_path):
    (tmp_path / "big").mkdir()
    for name in ("m-Q4_K_M.gguf", "._m-Q4_K_M.gguf", "big/m-F16.gguf"):
        (tmp_path / name).touch()
    assert resolve_model(tmp_path) == tmp_path / "m-Q4_K_M.gguf"
    assert resolve_model(tmp_path, "*F16.gguf") == tmp_path / "big" / "m-F16.gguf"


def test_a_checkpoint_is_converted_once_per_format(folder, tmp_path):
    path = resolve_model(folder, progress=False)
    assert path.parent == tmp_path / "surefoot-cache" / "v1" / "converted"
    written = path.stat().st_mtime_ns
    assert resolve_model(folder, weight_format="F16", progress=False) != path
    assert resolve_model(folder / "model.safetensors") == convert_model(folder) == path
    assert path.stat().st_mtime_ns == written


def test_a_changed_checkpoint_replaces_its_conversion(folder):
    old_bytes = resolve_model(folder, progress=False).read_bytes()
    with edited_weights(folder) as weights:
        weights["model.norm.weight"] += 1
    new = resolve_model(folder, progress=False)
    assert new.read_bytes() != old_bytes
    assert list(new.parent.iterdir()) == [new]


def test_a_file_that_is_not_read_leaves_the_conversion_alone(folder):
    path = resolve_model(folder, progress=False)
    (folder / "merges.txt").write_text("#version: 0.2\n")
    assert resolve_model(folder, progress=False) == path


def test_the_cache_defaults_to_the_users_own(folder, tmp_path, monkeypatch):
    monkeypatch.delenv("SUREFOOT_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert resolve_model(folder, progress=False).is_relative_to(tmp_path / "xdg/surefoot/v1")


def test_an_output_bypasses_the_cache(folder, tmp_path):
    output = tmp_path / "new" / "tiny.gguf"
    assert convert_model(folder, output, progress=False) == output
    assert not (tmp_path / "surefoot-cache").exists()
    assert output.read_bytes() == convert_model(folder, progress=False).read_bytes()


def test_only_progress_is_printed(folder, tmp_path, capfd):
    capfd.readouterr()
    convert_model(folder, tmp_path / "a.gguf", progress=False)
    assert capfd.readouterr() == ("", "")
    convert_model(folder, tmp_path / "b.gguf")
    out, err = capfd.readouterr()
    assert out == ""
    assert "Converting to Q8_0" in err
    assert "100%" in err


def test_bad_conversion_arguments(folder, tmp_path):
    with raises_one_line(InvalidArgumentError, "iq2_xs", "q8_0, f16"):
        convert_model(folder, weight_format="iq2_xs")
    with raises_one_line(InvalidArgumentError, "Cannot convert the file"):
        convert_model(folder / "config.json")
    for output in (tmp_path, folder / "model.safetensors"):
        with raises_one_line(InvalidArgumentError, "name a .gguf file"):
            convert_model(folder, output)
    (folder / "config.json").unlink()
    with raises_one_line(ModelNotFoundError, "no model to convert", "config.json"):
        convert_model(folder)
