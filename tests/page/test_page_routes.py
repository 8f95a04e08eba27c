"""The page's routes, without a browser."""

import re
from importlib import resources

import httpx
import pytest
from server_process import eventually, serving

BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
FILES = {file.name for file in (resources.files("surefoot.server.page") / "static").iterdir()}


@pytest.fixture(scope="module")
def server(hub):
    with serving("--api_key", "secret", "--root_path", "/llm", key="secret") as running:
        yield running


@pytest.fixture(scope="module")
def keyless(server):
    with httpx.Client(base_url=server.url, trust_env=False, verify=False) as client:
        yield client


@pytest.mark.parametrize(
    "headers", [{}, {"Accept": "application/json"}, BROWSER | {"User-Agent": "Java/11.0.2"}]
)
def test_programs_get_ollamas_line(keyless, headers):
    response = keyless.get("/", headers=headers)
    assert (response.text, response.headers["vary"]) == ("Ollama is running", "Accept")


def test_a_browser_gets_the_page_and_all_that_it_needs_without_the_key(keyless):
    page = keyless.get("/", headers=BROWSER)
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert not re.search(r"unsafe|\*|data:|http", policy)
    assert [rule for rule in policy.split("; ") if "blob:" in rule] == ["img-src 'self' blob:"]
    links = re.findall(r'(?:href|src)="([^"]*)"', page.text)
    names, seen = {link.removeprefix("/llm/page/") for link in links}, {"index.html"}
    while names - seen:
        seen.add(name := min(names - seen))
        response = keyless.get(f"/llm/page/{name}")
        assert response.status_code == 200
        if name.endswith(".js"):
            assert response.headers["content-type"].startswith("text/javascript")
            names |= set(re.findall(r'from "\./(.*)"', response.text))
    assert seen == FILES


def test_an_unchanged_file_is_not_sent_again(keyless):
    tag = keyless.get("/page/main.js").headers["etag"]
    assert keyless.get("/page/main.js", headers={"If-None-Match": tag}).status_code == 304
    assert keyless.get("/page/api.js", headers={"If-None-Match": tag}).status_code == 200


def test_all_else_needs_the_key(server, keyless):
    assert keyless.post("/page/render", json={"text": "a"}).status_code == 401
    assert keyless.get("/page/loaded").status_code == 401
    assert server.http.get("/page/loaded").json() == {"models": []}
    for name in ("nonesuch.js", "index.html", "..%2Froutes.py"):
        assert keyless.get(f"/page/{name}").status_code == 401
        assert server.http.get(f"/page/{name}").status_code == 404


def test_only_a_failure_to_render_is_logged(server):
    assert server.answer("/page/render", text="*a*")["settled"] == [["p", {}, ["em", {}, "a"]]]
    assert "at most 500000" in server.post("/page/render", text="a" * 500_001).text
    eventually(lambda: '/page/render HTTP/1.1" 400' in server.log)
    assert '/page/render HTTP/1.1" 200' not in server.log
