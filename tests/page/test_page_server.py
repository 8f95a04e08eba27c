"""Models, keys, prefixes and a server that goes away, as the page shows them."""

import re
import sys

import pytest
from page_visits import expect
from server_process import COMMAND, serving

from support.hub_server import Fault
from support.sim_gpu import SCRIPT

pytestmark = pytest.mark.full


def test_a_model_says_where_it_runs_and_can_be_unloaded(tab, server):
    tab.choose("short")
    tab.ask("Hello", "Hi")
    assert tab.bodies("/api/chat")[-1]["model"] == "short:latest"
    expect(tab.page.locator("#model .badge")).to_have_text("CPU")
    tab.page.locator("#model").click()
    expect(tab.page.locator(".choice", has_text="bert")).to_be_disabled()
    row = tab.page.locator("#model-list li", has_text="short")
    expect(row).to_contain_text("context of 256 tokens. The server's setting device is cpu.")
    expect(row).to_contain_text("layers 0-")
    row.get_by_text("Unload").click()
    expect(row.locator(".badge")).to_have_count(0)
    assert "short:latest" not in [each.model for each in server.ollama.ps().models]


def test_a_server_without_models_leads_to_a_pull_and_an_answer(visits, hub, model_path):
    hub.publish("acme/tiny", {"tiny.gguf": model_path.read_bytes()})
    with serving("--host", "127.0.0.1") as server:
        tab = visits.open(server)
        expect(tab.page.get_by_role("heading", name="First, get a model")).to_be_visible()
        tab.button("Pull another").click()
        name = tab.page.get_by_label("Download a model")
        name.fill("hf.co/acme/absent")
        name.press("Enter")
        expect(tab.page.locator("#pulls").get_by_role("alert")).to_contain_text("acme/absent")
        name.fill("hf.co/acme/tiny")
        name.press("Enter")
        tab.page.locator(".choice", has_text="acme/tiny").click()
        with tab.saying("Hi"):
            tab.page.get_by_role("button", name="how a rainbow forms").click()
            expect(tab.replies).to_have_text("Hi")


def test_a_pull_shows_its_progress_and_can_be_cancelled(tab, hub, model_path):
    hub.publish("acme/large", {"large.gguf": model_path.read_bytes().ljust(40_000_000, b"\0")})
    hub.faults.append(Fault("file", cut_after=25_000_000, stalls=True))
    tab.page.locator("#model").click()
    tab.page.get_by_label("Download a model").fill("hf.co/acme/large")
    tab.button("Pull").click()
    expect(tab.page.locator("#pulls")).to_contain_text(re.compile(r"2\d MB of 40 MB"))
    tab.button("Cancel").click()
    expect(tab.page.locator("#pulls")).to_be_empty()


@pytest.mark.skipif(sys.platform != "linux", reason="needs the GPU simulator")
@pytest.mark.parametrize(
    ("flags", "where", "why"),
    [([], "GPU", "All of its layers fit"), (["-ngl", "1"], "GPU and CPU", "n_gpu_layers is 1")],
)
def test_a_model_on_a_gpu_says_so(visits, hub, model_path, flags, where, why):
    command = [SCRIPT, "--fast", "--cc", "9.0", "--", *COMMAND, "serve"]
    with serving(model_path, "--host", "127.0.0.1", *flags, command=command) as server:
        tab = visits.open(server)
        tab.page.locator("#model").click()
        expect(tab.page.locator("#model .badge")).to_have_text(where)
        expect(tab.page.locator("#model-list")).to_contain_text(why)


def test_under_a_prefix_with_a_key_from_another_machine(visits, hub, model_path):
    flags = ["--api_key", "sécret", "--root_path", "/llm", "--allowed_hosts", "lan.test"]
    with serving(model_path, "--host", "127.0.0.1", *flags) as server:
        url = server.url.replace("127.0.0.1", "lan.test") + "/llm"
        tab = visits.open(server, url)
        assert not tab.page.evaluate("isSecureContext")
        key = tab.page.get_by_label("API key", exact=True)
        key.fill("wrong")
        key.press("Enter")
        expect(tab.page.get_by_text("did not accept that key")).to_be_visible()
        key.press("Escape")
        tab.button("Enter the key").click()
        key.fill("sécret")
        key.press("Enter")
        tab.ask("Hello", "```\nls\n```")
        expect(tab.last.locator("pre")).to_have_text("ls")
        tab.button("Copy code").click()
        assert tab.pasted() == "ls"
        tab.page.reload()
        expect(tab.last.locator("pre")).to_have_text("ls")
        assert all(each.url.startswith(url) for each in tab.requests)

        # It was not to be remembered, so another tab asks.
        other = visits.open(server, url, beside=tab)
        other.page.get_by_label("API key", exact=True).fill("sécret")
        other.page.get_by_label("Remember it").check()
        other.button("Connect").click()
        expect(visits.open(server, url, beside=tab).page.locator("#model")).to_contain_text("chat")


def test_a_server_that_goes_away_costs_no_text(visits, hub, model_path):
    with serving(model_path, "--host", "127.0.0.1", "--no-speculate") as server:
        tab = visits.open(server)
        with tab.saying("**One** two " + "three " * 50), server.holding(20):
            tab.send("Count")
            expect(tab.replies).to_contain_text("One two")
            server.process.kill()
            expect(tab.last.get_by_role("alert")).to_contain_text(
                "connection to the server was lost"
            )
        expect(tab.page.locator("#offline")).to_contain_text("cannot be reached")
        expect(tab.replies).to_contain_text("**One** two")
    with serving(
        model_path, "--host", "127.0.0.1", port=("--port", server.address[1])
    ) as tab.server:
        expect(tab.page.locator("#offline")).to_be_hidden()
        expect(tab.last.locator("strong")).to_have_text("One")
        with tab.saying(" four."):
            tab.button("Continue").click()
            expect(tab.replies).to_contain_text("four.")
