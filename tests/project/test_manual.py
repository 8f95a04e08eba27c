"""The manual's links lead somewhere, and the files that it names exist."""

import re

import pytest

from support.shared_data import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])
SOURCE_FOLDERS = [REPOSITORY / name for name in ("", "src/surefoot", "vendor/engine/src")]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", without_code) if "://" not in link]


def resolves(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links_resolve(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


@each_page
def test_named_sources_exist(page):
    names = re.findall(r"`((?:scripts|tests)/[\w/.-]+|\w+/[\w/]+\.(?:py|cpp|h))[` :]", prose(page))
    assert [name for name in names if not any((f / name).exists() for f in SOURCE_FOLDERS)] == []


def test_the_readme_links_every_page():
    linked = {REPOSITORY / link.partition("#")[0] for link in links(REPOSITORY / "README.md")}
    assert set(PAGES) - linked <= {REPOSITORY / "README.md"}


def test_messages_name_real_pages():
    sources = (path for folder in SOURCE_FOLDERS[1:] for path in folder.rglob("*.*"))
    texts = (path.read_text("utf-8") for path in sources if path.suffix in (".py", ".cpp", ".h"))
    named = {link for text in texts for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", text)}
    assert named
    assert [link for link in named if not resolves(REPOSITORY / "README.md", link)] == []
