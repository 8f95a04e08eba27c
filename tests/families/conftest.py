import itertools

import pytest


@pytest.fixture
def write(tmp_path):
    """Writes `Contents` to a new file."""
    numbers = itertools.count()
    return lambda contents: contents.write(tmp_path / f"{next(numbers)}.gguf")
