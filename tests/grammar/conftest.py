import pytest
from grammar_walks import Walker


@pytest.fixture(scope="session")
def walker(tiny_path):
    return Walker(tiny_path)
