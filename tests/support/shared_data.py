"""Test data that belongs to others, and so lies beside the repository and not in it."""

from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
SHARED = REPOSITORY.parent / "shared"


def shared_file(name: str) -> Path:
    """Skips the test if the file is not there."""
    if not (path := SHARED / name).is_file():
        pytest.skip(f"../shared/{name} is absent")
    return path
