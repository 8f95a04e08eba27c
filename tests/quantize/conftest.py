import pytest

from support.hf_models import make_llama_folder
from surefoot.store import convert_model


@pytest.fixture(scope="session")
def wide_folder(tmp_path_factory):
    """Its rows are whole K blocks."""
    folder = tmp_path_factory.mktemp("quantize") / "wide"
    return make_llama_folder(folder, hidden_size=256, intermediate_size=256)


@pytest.fixture(scope="session")
def wide_gguf(wide_folder):
    path = wide_folder.with_name("wide-F32.gguf")
    return convert_model(wide_folder, path, weight_format="f32", progress=False)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder
