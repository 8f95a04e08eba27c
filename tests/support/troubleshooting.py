"""Ties docs/troubleshooting.md to the messages that tests provoke."""

import re

from support.shared_data import REPOSITORY

_PAGE = (REPOSITORY / "docs/troubleshooting.md").read_text(encoding="utf-8")
# The quoted text in the first column of each table.
KEYS = [
    key
    for cell in re.findall(r"^\| (`.*?) \|", _PAGE, re.MULTILINE)
    for key in re.findall(r"`([^`]+)`", cell)
]


def assert_documented(key: str, message: str) -> None:
    """`...` in a key stands for any text. A test checks that every key is passed here."""
    assert key in KEYS
    assert re.search(".+".join(map(re.escape, key.split("..."))), message), message
