"""The real `ollama` command, with Surefoot as its server."""

import functools
import json
import shutil

import pytest
from other_servers import ollama_command
from server_process import serving

from support.hub_server import stand_in_hub
from support.ollama_registry import stand_in_registry
from support.replies import text_of
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.store import convert_model

pytestmark = pytest.mark.full

CHATML = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)
GREEDY = "PARAMETER temperature 0\nPARAMETER num_predict 12\n"
HI = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 12}


@pytest.fixture(scope="module")
def server(own_surroundings, smollm_f16, chat_path, tmp_path_factory):
    with (
        stand_in_hub(tmp_path_factory.mktemp("hub")) as hub,
        stand_in_registry(tmp_path_factory.mktemp("registry")) as registry,
    ):
        hub.publish("maker/tiny-GGUF", {"tiny-Q8_0.gguf": chat_path.read_bytes()})
        params = json.dumps({"temperature": 0, "num_predict": 20})
        registry.add(
            "library/smol:135m", model=smollm_f16.read_bytes(), params=params, template=CHATML
        )
        with serving() as running:
            yield running


@pytest.fixture
def ollama(server, tmp_path):
    return functools.partial(ollama_command, server, tmp_path)


@pytest.fixture
def create(ollama, tmp_path):
    def run(name, modelfile, *words, **options):
        (tmp_path / "Modelfile").write_text(modelfile)
        return ollama("create", name, *words, **options)

    return run


def names_in(table):
    return [line.split()[0] for line in table.splitlines()[1:]]


def reply_of(server, name):
    return text_of(server.answer("/v1/chat/completions", model=name, **HI))


def library_reply(path, **options):
    with Llama(path, device="cpu", n_threads=1, **options) as llm:
        return text_of(llm.create_chat_completion(**HI))


def test_a_first_day(ollama, create):
    assert "Paris" in ollama("run", "smol:135m", "What is the capital of France?")  # It pulls.
    assert names_in(running := ollama("ps")) == ["smol:135m"]
    assert "100% CPU" in running
    assert "minutes from now" in running
    ollama("stop", "smol:135m")
    assert names_in(ollama("ps")) == []

    modelfile = 'FROM smol:135m\nSYSTEM """Be\nbrief."""\nPARAMETER stop "."\nPARAMETER top_k 3\n'
    create("brief", modelfile + "MESSAGE user I am Ada\nMESSAGE assistant Hello, Ada\nLICENSE Mine")
    ollama("cp", "brief", "me/twin")
    ollama("rm", "brief", "smol:135m")
    assert names_in(ollama("list")) == ["me/twin:latest"]
    assert "." not in (answer := ollama("run", "me/twin", "What is my name?"))
    assert "Ada" in answer
    assert ollama("show", "me/twin", "--system").strip() == "Be\nbrief."
    assert ollama("show", "me/twin", "--license").strip() == "Mine"
    assert "<|im_start|>" in ollama("show", "me/twin", "--template")
    parameters = ollama("show", "me/twin", "--parameters")
    assert ["top_k", "3"] in [line.split() for line in parameters.splitlines()]
    assert "llama" in ollama("show", "me/twin")

    create("again", printed := ollama("show", "me/twin", "--modelfile"))
    assert ollama("run", "again", "What is my name?") == answer
    assert sorted(ollama("show", "again", "--modelfile").splitlines()[1:]) == sorted(
        printed.splitlines()[1:]
    )
    ollama("rm", "again", "me/twin")
    assert names_in(ollama("list")) == names_in(ollama("ps")) == []


def test_pulling_from_the_hub_and_missing_names(ollama):
    ollama("pull", name := "hf.co/maker/tiny-GGUF:Q8_0")
    assert names_in(ollama("list")) == [name]
    ollama("rm", name)
    for words in (["pull", "missing"], ["rm", "missing"], ["cp", "missing", "other"]):
        assert "not found" in ollama(*words, fails=True)


def test_from_a_gguf_file_with_an_adapter(server, ollama, create, tmp_path):
    path = (model := TinyModel("F32", SMALL)).write(tmp_path / "model.gguf")
    adapter = TinyAdapter(model).write(tmp_path / "lora.gguf")
    create("plain", f"FROM ./model.gguf\n{GREEDY}")
    create("adapted", "FROM plain\nADAPTER ./lora.gguf")
    assert reply_of(server, "plain") == library_reply(path)
    assert reply_of(server, "adapted") == library_reply(path, lora_path=str(adapter))
    assert reply_of(server, "adapted") != reply_of(server, "plain")
    ollama("rm", "plain", "adapted")

    (tmp_path / "cut.gguf").write_bytes(path.read_bytes()[:2000])
    complaint = create("cut", "FROM ./cut.gguf", fails=True).partition("Error:")[2]
    assert ("cut.gguf" in complaint, "blobs" in complaint) == (True, False), complaint


def test_from_safetensors(server, ollama, create, tmp_path):
    import peft
    import torch
    import transformers

    from support.hf_models import make_llama_folder

    make_llama_folder(folder := tmp_path / "checkpoint")
    torch.manual_seed(1)
    settings = peft.LoraConfig(r=4, lora_alpha=64, init_lora_weights=False)
    base = transformers.AutoModelForCausalLM.from_pretrained(folder)
    peft.get_peft_model(base, settings).save_pretrained(tmp_path / "lora")
    both = shutil.copytree(
        tmp_path / "lora", shutil.copytree(folder, tmp_path / "both"), dirs_exist_ok=True
    )
    # The command looks for no other name.
    (tmp_path / "lora/adapter_model.safetensors").rename(tmp_path / "lora/model.safetensors")

    request, texts = {"prompt": "Hi", "temperature": 0, "max_tokens": 12}, []
    for extra, words, source, weight_format in [
        ("", [], folder, "f16"),
        ("", ["--quantize", "q8_0"], folder, "q8_0"),
        ("ADAPTER ./lora", [], both, "f16"),
    ]:
        create("made", f"FROM ./checkpoint\n{extra}", *words)
        assert weight_format.upper() in ollama("show", "made")
        texts.append(text_of(server.answer("/v1/completions", model="made", **request)))
        with Llama(convert_model(source, weight_format=weight_format, progress=False)) as llm:
            assert texts[-1] == text_of(llm(**request))
    assert texts[2] != texts[0]
    assert "choose one of" in create("made", "FROM ./checkpoint", "-q", "iq2_XS", fails=True)
    ollama("rm", "made")
