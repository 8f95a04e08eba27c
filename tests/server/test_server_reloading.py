"""A name in Ollama's store that comes to mean something else."""

from concurrent.futures import ThreadPoolExecutor

from server_process import HI, eventually, is_gone, serving

from support.ollama_store import add_to_store
from support.replies import text_of
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama

GREEDY = {"temperature": 0, "max_tokens": 12}


def test_a_new_adapter_or_template_over_the_same_weights(tmp_path):
    model = TinyModel("F32", SMALL, metadata={"tokenizer.chat_template": None})
    weights, adapter = model.write(tmp_path / "a"), TinyAdapter(model).write(tmp_path / "b")
    first_template = {"template": "Q: {{ .Prompt }} A:"}

    def create(**layers):
        add_to_store(
            tmp_path, "registry.ollama.ai/library/mine/latest", model=weights.read_bytes(), **layers
        )

    def expected(prompt, **options):
        with Llama(weights, device="cpu", n_threads=1, **options) as llm:
            return text_of(llm(prompt, **GREEDY))

    def ask():
        return text_of(server.answer("/v1/chat/completions", model="mine", messages=HI, **GREEDY))

    plain = expected("Q: Hi A:")
    tuned = expected("Q: Hi A:", lora_path=str(adapter))
    reworded = expected("USER: Hi ASSISTANT:", lora_path=str(adapter))
    assert len({plain, tuned, reworded}) == 3

    create(**first_template)
    with serving(OLLAMA_MODELS=str(tmp_path)) as server, ThreadPoolExecutor(1) as client:
        assert ask() == plain
        [first] = server.workers()
        create(**first_template, license="New")
        assert (ask(), server.workers()) == (plain, [first])
        assert server.ollama.ps().models[0].digest == server.ollama.list().models[0].digest

        with server.holding(steps=3):
            begun = client.submit(ask)
            server.hooks.wait_until_held()
            create(**first_template, adapter=adapter.read_bytes())
            assert ask() == tuned
        assert begun.result() == plain
        eventually(lambda: is_gone(first))

        create(template="USER: {{ .Prompt }} ASSISTANT:", adapter=adapter.read_bytes())
        assert ask() == reworded
        eventually(lambda: len(server.workers()) == 1)
        assert len(server.http.get("/health").json()["models"]) == 1


def test_a_modelfiles_parameters_apply_on_every_route(tmp_path, chat_path, library):
    name, layers = "registry.ollama.ai/library/mine/latest", {"model": chat_path.read_bytes()}
    add_to_store(tmp_path, name, params='{"temperature": 0, "num_predict": 12}', **layers)
    with serving(OLLAMA_MODELS=str(tmp_path)) as server:
        chat = server.answer("/v1/chat/completions", model="mine", messages=HI)
        completion = server.answer("/v1/completions", model="mine", prompt="Hi")
        assert text_of(chat) == text_of(library.create_chat_completion(HI, **GREEDY))
        assert text_of(chat) == server.ollama.chat("mine", HI).message.content
        assert text_of(completion) == text_of(library("Hi", **GREEDY))
