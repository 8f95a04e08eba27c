"""Markdown as the tree that the page is sent, whole and while it grows."""

import time

import pytest
from page_texts import CODE, LONG, MARKUP, MARKUP_LINKS

from surefoot.server.page.growing import split
from surefoot.server.page.highlighting import highlighted
from surefoot.server.page.markdown import nodes_of


def elements(nodes):
    for node in nodes:
        if isinstance(node, list):
            yield node
            yield from elements(node[2:])


def text_of(nodes):
    return "".join(node if isinstance(node, str) else text_of(node[2:]) for node in nodes)


def holder_of(block):
    return block[-1] if block[0] == "table" else block


def grown(text, step):
    """The blocks that a page has in the end, and the longest text that it sent."""
    blocks, rest, is_cut, longest = [], "", False, 0

    def add(source):
        new = nodes_of(source)
        if is_cut:
            holder_of(blocks[-1]).extend(holder_of(new.pop(0))[2:])
        blocks.extend(new)

    for at in range(0, len(text), step):
        parts = split(sent := rest + text[at : at + step])
        rest, longest = parts.rest, max(longest, len(sent))
        if parts.settled.strip():
            add(parts.settled)
            is_cut = parts.is_cut
    add(rest)
    return blocks, longest


def test_the_usual_elements():
    text = "## A\n\n*b* ~~c~~ `d`\ne\n\n3. f\n\n| g |\n|--:|\n\n---"
    marks = [["em", {}, "b"], " ", ["s", {}, "c"], " ", ["code", {}, "d"]]
    assert nodes_of(text) == [
        ["h2", {}, "A"],
        ["p", {}, *marks, ["br", {}], "e"],
        ["ol", {"start": 3}, ["li", {}, "f"]],
        ["table", {}, ["thead", {}, ["tr", {}, ["th", {"class": "right"}, "g"]]]],
        ["hr", {}],
    ]


def test_html_is_text_and_only_links_to_the_web_are_links():
    nodes = nodes_of(MARKUP)
    assert {node[0] for node in elements(nodes)} == {"p", "a", "span", "br", "pre"}
    assert [node[1]["href"] for node in elements(nodes) if node[0] == "a"] == MARKUP_LINKS
    assert '<script>document.title = "ran"</script>' in text_of(nodes)


@pytest.mark.parametrize("formula", [r"\(a*b*c\)", "\\[\n\\{x_1\\} \\\\ y\n\\]", "$$a*b*c$$"])
def test_a_formula_keeps_its_characters(formula):
    assert text_of(nodes_of(f"So {formula}.")) == f"So {formula}."


@pytest.mark.parametrize(
    "text", ["> " * 200 + "deep", "- " * 200 + "deep", "*" * 3000 + "deep" + "*" * 3000], ids=len
)
def test_deep_nesting_loses_no_text(text):
    assert "deep" in text_of(nodes_of(text))


@pytest.mark.parametrize("language", ["python", "Python", "console", "html", "nonesuch", ""])
def test_code_is_what_was_written(language):
    code = f"\n\t{CODE}\n"
    [block] = nodes_of(f"```{language}\n{code}```")
    assert text_of([block]) == code
    assert (["span", {"class": "keyword"}, "def"] in block) == (language.lower() == "python")


def test_code_that_would_take_long_has_no_colours():
    minified = "def f(): pass;" * 1000 + "\n"
    assert highlighted(minified, "python", time.monotonic() + 60) == [minified]
    assert highlighted(CODE, "python", time.monotonic() - 1) == [CODE]


@pytest.mark.parametrize(("step", "ending"), [(13, "\n"), (50, "\r\n"), (700, "\n")])
def test_a_text_that_grows_ends_as_the_whole_one_and_only_its_end_is_sent(step, ending):
    blocks, longest = grown(LONG.replace("\n", ending), step)
    whole = nodes_of(LONG)
    assert [(b[0], text_of([b])) for b in blocks] == [(b[0], text_of([b])) for b in whole]
    assert [b for b in blocks if b[0] != "pre"] == [b for b in whole if b[0] != "pre"]
    assert longest < 500 + step < len(LONG) / 2


def test_half_a_line_settles_nothing():
    text = "1. Loose\n\n2. items\n\nTitle\n---\n"
    assert grown(text, 1)[0] == nodes_of(text)
