"""The catalogue and folders of models through a server, and the commands that ask one."""

import re
import socket
import subprocess

import pytest
from server_process import COMMAND, HI, eventually, serving

from support.catalogue import empty_catalogue
from support.hf_models import make_llama_folder
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot.server.catalog.catalog import Catalog
from surefoot.server.configuration import configure
from surefoot.store import catalog, resolve


@pytest.fixture(scope="module")
def world(tmp_path_factory, own_surroundings):
    with empty_catalogue(tmp_path_factory.mktemp("catalogue")) as surroundings:
        yield surroundings


@pytest.fixture(scope="module")
def studio(world, chat_path):
    """As LM Studio lays models out."""
    model, weights = TinyModel("F32", SMALL), chat_path.read_bytes()
    for name in ("acme/Chat-GGUF", "acme/Big-GGUF/Q8_0", "other/Chat-GGUF", ".trash"):
        (world.work / "models" / name).mkdir(parents=True)
    home = world.work / "models/acme/Chat-GGUF"
    for name in ("Chat-Q4_K_M", "Chat-Q8_0", "../../other/Chat-GGUF/Chat-Q8_0", "../../.trash/a"):
        (home / f"{name}.gguf").write_bytes(weights)
    for name, architecture in (("mmproj-F16", "clip"), ("mtp-Chat-Q8_0", "gemma4-assistant")):
        metadata = {"general.architecture": architecture}
        TinyModel("F32", SMALL, metadata=metadata).write(home / f"{name}.gguf")
    TinyAdapter(model).write(home / "style.gguf")
    (home / "torn.gguf").write_bytes(b"<html>")
    write_parts(model, home.parent / "Big-GGUF/Q8_0", [4, 4])
    return world.work / "models"


@pytest.fixture(scope="module")
def server(studio):
    with serving(studio, "--api-key", "secret", key="secret") as running:
        yield running


def served(*names, **flags):
    return Catalog.resolve(configure(flags, [{"model": str(name)} for name in names]))


def test_each_model_of_a_folder_is_served(server, studio, chat_path):
    def listed():
        return {model.id for model in server.openai.models.list()}

    twins = {"acme/Chat-GGUF/Chat-Q8_0", "other/Chat-GGUF/Chat-Q8_0"}
    assert listed() >= twins
    assert {name for name in listed() - twins if not catalog.find(name)} == {"Chat-Q4_K_M", "tiny"}
    for name, expected in {
        "acme/chat-gguf": "Chat-Q4_K_M",
        "acme/Chat-GGUF:Q8_0": "acme/Chat-GGUF/Chat-Q8_0",
        "Big-GGUF": "tiny",
    }.items():
        assert server.openai.models.retrieve(name).id == expected
    (studio / "new.gguf").write_bytes(chat_path.read_bytes())
    assert server.openai.models.retrieve("new").id == "new"


def test_a_folder_keeps_its_usual_model_and_safetensors_are_one(studio, tmp_path):
    home = studio / "acme/Chat-GGUF"
    several = served(home)
    assert several.find(None) == several.find(str(home)) == several.find("chat-q4_k_m")
    assert several.find("Chat-Q8_0").path == home / "Chat-Q8_0.gguf"
    assert served(home, model_alias="mine").lookup("Chat-Q8_0") is None
    folder = make_llama_folder(tmp_path / "models/acme/tuned")
    (folder / "export.gguf").write_bytes((home / "Chat-Q8_0.gguf").read_bytes())
    assert served(folder).find(None).name == str(folder)
    assert served(tmp_path / "models").find("acme/tuned").path == resolve(folder).path


def test_a_request_neither_downloads_nor_opens_a_name(server, world, chat_path):
    world.registry.add("library/small:latest", model=chat_path.read_bytes())
    world.hub.publish("acme/m", {"m.gguf": chat_path.read_bytes()})
    (world.work / "here.gguf").write_bytes(chat_path.read_bytes())
    for name in ("small", "hf.co/acme/m", str(chat_path), "here.gguf", "../here", ".trash/a"):
        assert server.post("/v1/chat/completions", model=name, messages=HI).status_code == 404
    assert world.hub.requests == world.registry.requests == []
    for name in ("small", "hf.co/acme/m"):
        assert server.openai.models.retrieve(name := resolve(name).name).id == name
    catalog.remove("acme/m")
    assert server.http.get("/v1/models/acme/m").status_code == 404
    assert "Did you mean small:latest?" in server.post("/api/show", model="smal").text


def test_a_models_defaults_apply_on_every_route(server, library, chat_path, world):
    sampling = {"temperature": 1.5, "top_k": 4, "top_p": 1, "min_p": 0, "seed": 7}
    example = ({"role": "user", "content": "A"}, {"role": "assistant", "content": "B"})
    parameters = sampling | {"num_predict": 6, "repeat_penalty": 1}
    modelfile = catalog.Modelfile(system="Arr", messages=example, parameters=parameters)
    catalog.create_from("pirate", catalog.Recipe(str(chat_path), modelfile), world.work)
    whole = [{"role": "system", "content": "Arr"}, *example, *HI]
    reply = library.create_chat_completion(whole, max_tokens=6, **sampling)
    expected = reply["choices"][0]["message"]["content"]
    assert expected
    answers = [
        server.openai.chat.completions.create(model="pirate", messages=HI)
        .choices[0]
        .message.content,
        server.openai.responses.create(model="pirate", input="Hi").output_text,
        server.answer("/v1/messages", model="pirate", messages=HI, max_tokens=6)["content"][0][
            "text"
        ],
        server.ollama.chat("pirate", HI).message.content,
        server.ollama.generate("pirate", "Hi").response,
    ]
    assert answers == [expected] * 5
    text = server.answer("/v1/completions", model="pirate", prompt="Hi")["choices"][0]["text"]
    assert text == library("Hi", max_tokens=6, **sampling)["choices"][0]["text"]


@pytest.mark.full
def test_ps_and_stop(server):
    def ask(*words, port=server.address[1], key=("--api-key", "secret")):
        address = ["--host", server.address[0], "--port", str(port), *key]
        done = subprocess.run([*COMMAND, *words, *address], capture_output=True, text=True)
        return done.stdout + done.stderr

    server.ollama.generate("Chat-Q4_K_M", keep_alive="10m")
    row = r"^Chat-Q4_K_M:latest +[\d.]+ [kM]B +CPU +2,048 +10 minutes$"
    assert re.search(row, ask("ps"), re.M)
    assert ask("stop", "Chat-Q4_K_M:latest") == "Stopped Chat-Q4_K_M:latest\n"
    eventually(lambda: "model is loaded" in ask("ps", "chat"))
    assert "Did you mean Chat-Q4_K_M" in ask("stop", "Chat-Q4KM")
    assert "--api-key" in ask("ps", key=())
    with socket.socket() as unheard:  # It holds a port on which nothing listens.
        unheard.bind(("127.0.0.1", 0))
        assert "No server answers" in ask("ps", port=unheard.getsockname()[1])
