"""The engine's includes point the way that docs/architecture.md says."""

import re

import pytest

from support.shared_data import REPOSITORY

SOURCES = REPOSITORY / "vendor" / "engine" / "src"
PAGE = (REPOSITORY / "docs" / "architecture.md").read_text(encoding="utf-8")
USES = {
    folder: re.findall(r"`(\w+)`", uses)
    for folder, uses in re.findall(r"^\| `(\w+)/` \|[^|\n]+\|([^|\n]*)\|$", PAGE, re.MULTILINE)
}
BACKENDS = ("backends/cpu/", "backends/cuda/")


def reach(folder):
    return {folder}.union(*map(reach, USES[folder]))


def is_allowed(source, header):
    folder = source.split("/")[0]
    if folder == "backends" and header.startswith(BACKENDS):
        return source.split("/")[1] == header.split("/")[1]
    return "/" not in header or header.split("/")[0] in reach(folder)


def test_the_page_lists_every_folder():
    assert set(USES) == {path.name for path in SOURCES.iterdir()}


def test_every_include_is_allowed():
    includes = [
        (path.relative_to(SOURCES).as_posix(), include)
        for path in SOURCES.rglob("*.*")
        for include in re.findall(r'^#\s*include "(.+)"', path.read_text("utf-8"), re.M)
    ]
    assert includes
    assert [pair for pair in includes if not is_allowed(*pair)] == []


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("backends/cpu/moe_op.cpp", "models/transformer.h"),
        ("models/families/llama.cpp", "backends/backend.h"),
        ("backends/cuda/moe_op.cpp", "backends/cpu/moe_op.h"),
        ("backends/pass.cpp", "backends/cuda/device.h"),
        ("gguf/part.cpp", "../runtime/context.h"),
    ],
)
def test_the_rules_refuse(source, header):
    assert not is_allowed(source, header)
