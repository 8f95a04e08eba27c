import pytest

from support.catalogue import empty_catalogue


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def world(tmp_path):
    with empty_catalogue(tmp_path) as surroundings:
        yield surroundings


@pytest.fixture(scope="session")
def weights(tiny_path):
    return tiny_path.read_bytes()
