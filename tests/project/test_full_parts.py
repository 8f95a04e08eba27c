"""Between them, the parts of `scripts/test --full` run each slow test once."""

import re
import shutil
import subprocess
import sys

import pytest

from support.parts import PARTS, TESTS, parts_of

SCRIPT = TESTS.parent / "scripts" / "test"
FILES = sorted(TESTS.rglob("test_*.py"))
ENGINE_PARTS = {"sanitizers", "clang", "cpus"}


def test_every_file_is_in_exactly_one_part():
    assert FILES
    assert {file: parts for file in FILES if len(parts := parts_of(file)) != 1} == {}


def test_the_named_files_exist():
    named = {TESTS / name for names in PARTS.values() for name in names if name.endswith(".py")}
    assert named - set(FILES) == set()


@pytest.mark.parametrize(
    ("use", "parts"),
    [
        (r"\b(in_peer|peer_ggufs)\(", {"peer", "families"}),
        (r"\bpeer\.NEWEST", {"families"}),
        (r"\bwine\.(run|python)\(", {"windows"}),
        (r"\bbuilt\([A-Z]", {"installs", "wheels", "windows"}),
    ],
    ids=["the peer", "the newest converter", "Wine", "dist"],
)
def test_a_file_is_where_its_tools_are_installed(use, parts):
    """Anywhere else, its tests would skip and the part would pass."""
    users = [file for file in FILES if re.search(use, file.read_text("utf-8"))]
    assert users
    assert [file for file in users if not parts.issuperset(parts_of(file))] == []


def test_a_part_takes_the_files_that_it_names_and_no_others():
    folders = [TESTS / "loader", TESTS / "wheels"]
    command = [sys.executable, "-m", "pytest", "--collect-only", "-qq", "--part=installs", *folders]
    listing = subprocess.check_output(command, cwd=TESTS.parent, text=True)
    assert re.findall(r"(\w+)\.py: ", listing) == ["test_editable_install", "test_source_installs"]


@pytest.mark.skipif(sys.platform == "win32", reason="The scripts are for Linux")
@pytest.mark.parametrize("words", [[], ["everything"], ["-k", "tools"]], ids=str)
def test_without_a_known_name_the_script_lists_the_parts(tmp_path, words):
    # A copy, which cannot set anything up.
    command = [shutil.copy(SCRIPT, tmp_path), "--full", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    listed = re.findall(r"^  (\w+)  ", done.stderr, re.MULTILINE)
    defined = re.findall(r"^part_(\w+)\(\)", SCRIPT.read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(defined) == sorted({*PARTS, *ENGINE_PARTS})
