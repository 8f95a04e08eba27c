import dataclasses
import json
import os
import shutil

import pytest

pytest.register_assert_rewrite("page_visits")

from page_visits import BROWSER_FLAGS, Visits  # noqa: E402
from server_process import serving  # noqa: E402

from support.hub_server import stand_in_hub  # noqa: E402
from support.tiny_bert import TinyBert  # noqa: E402
from support.tiny_gguf import CHAT_TEMPLATE, SMALL, TinyModel  # noqa: E402
from support.tiny_vision import SEEING_SHAPE, write_seeing_model  # noqa: E402
from surefoot.server.settings import Settings  # noqa: E402

_THINKING = "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """No server sees this machine's settings or models, or the real hub."""
    names = {*Settings.variables().values(), "CONFIG_FILE", "OLLAMA_HOST"}
    folder = tmp_path_factory.mktemp("surroundings")
    with pytest.MonkeyPatch.context() as patch, stand_in_hub(folder) as running:
        for name in [name for name in os.environ if name.upper() in names]:
            patch.delenv(name)
        patch.setenv("OLLAMA_MODELS", str(folder / "no-ollama"))
        yield running


@pytest.fixture(scope="session")
def model_path(tmp_path_factory):
    shape = dataclasses.replace(SMALL, context_length=32768)
    return TinyModel("F32", shape).write(tmp_path_factory.mktemp("page") / "chat.gguf")


@pytest.fixture(scope="module")
def server(hub, model_path):
    metadata = {"tokenizer.chat_template": CHAT_TEMPLATE + _THINKING}
    thinker = TinyModel("F32", SMALL, metadata=metadata).write(model_path.with_name("thinker.gguf"))
    shape = dataclasses.replace(SEEING_SHAPE, context_length=8192)
    seer, _ = write_seeing_model(model_path.parent / "seer", shape=shape)
    models = [
        # Without guesses, each step gives one byte of a scripted reply.
        {"model": str(model_path), "model_alias": "chat", "speculate": False},
        {"model": str(model_path), "model_alias": "short", "n_ctx": 256, "device": "cpu"},
        {"model": str(thinker), "model_alias": "thinker:1b"},
        {"model": str(TinyBert().write(model_path.with_name("bert.gguf"))), "model_alias": "bert"},
        {"model": str(seer), "model_alias": "seer", "speculate": False},
    ]
    (config := model_path.with_name("config.json")).write_text(json.dumps({"models": models}))
    with serving("--config_file", config, "--host", "127.0.0.1") as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("SUREFOOT_BROWSER"), "chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, filter(None, names))), None)):
        pytest.skip("needs Chromium, which `scripts/test --full page` installs")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)


@pytest.fixture
def visits(browser):
    visits = Visits(browser)
    yield visits
    visits.end()


@pytest.fixture
def tab(visits, server):
    return visits.open(server)


@pytest.fixture
def seer(tab):
    """A tab whose model can see."""
    tab.choose("seer")
    return tab
