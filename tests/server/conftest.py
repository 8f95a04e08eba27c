import dataclasses
import json
import os

import numpy as np
import pytest
from server_process import serving

from support.tiny_bert import TinyBert
from support.tiny_gguf import CHAT_TEMPLATE, SMALL, Tensor, TinyModel
from surefoot import Llama
from surefoot.server.settings import Settings

_THINKING_TEMPLATE = CHAT_TEMPLATE + (
    "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"
)


@pytest.fixture(scope="module", autouse=True)
def own_surroundings(tmp_path_factory):
    """No test sees this machine's settings, or its Ollama store."""
    names = {*Settings.variables().values(), "CONFIG_FILE", "OLLAMA_HOST", "OLLAMA_API_KEY"}
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.upper() in names]:
            patch.delenv(name)
        patch.setenv("OLLAMA_MODELS", str(tmp_path_factory.mktemp("no-ollama")))
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        yield


@pytest.fixture(scope="session")
def chat_path(tmp_path_factory):
    shape = dataclasses.replace(SMALL, context_length=2048)
    return TinyModel("F32", shape).write(tmp_path_factory.mktemp("server") / "chat.gguf")


@pytest.fixture(scope="session")
def bert_path(chat_path):
    """It has a classifier too, so it both embeds and ranks."""
    model, rng = TinyBert(), np.random.default_rng(1)
    for name, rows in (("cls", SMALL.width), ("cls.output", 1)):
        model.tensors[f"{name}.weight"] = Tensor.random(rng, rows, SMALL.width, "F32", 0.2)
        model.tensors[f"{name}.bias"] = Tensor.of(rng.standard_normal(rows))
    return model.write(chat_path.with_name("bert.gguf"))


@pytest.fixture(scope="session")
def library(chat_path):
    """The same model in this process, which answers one request at a time."""
    with Llama(chat_path, device="cpu", n_threads=1) as llm:
        yield llm


@pytest.fixture(scope="module")
def server(own_surroundings, chat_path, bert_path):
    thinker = TinyModel("F32", SMALL, metadata={"tokenizer.chat_template": _THINKING_TEMPLATE})
    base = TinyModel(
        "F32", SMALL, metadata={"tokenizer.chat_template": None, "general.finetune": "base"}
    )
    paths = {
        "chat": chat_path,
        "bert": bert_path,
        "thinker:1b": thinker.write(chat_path.with_name("thinker.gguf")),
        "base": base.write(chat_path.with_name("base.gguf")),
    }
    models = [{"model": str(path), "model_alias": name} for name, path in paths.items()]
    (config := chat_path.with_name("config.json")).write_text(json.dumps({"models": models}))
    with serving("--config_file", config, SUREFOOT_CACHE=str(chat_path.parent)) as running:
        yield running
