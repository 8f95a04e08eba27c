"""llama-server's routes and flags. test_server_llama_server_peer.py runs the real one beside."""

import json

import httpx
import numpy as np
import openai
import pytest
from server_process import BIAS, HI, serving

from support.replies import text_of
from support.tiny_gguf import TURN_END
from surefoot.cli import llama_server_flags
from surefoot.cli.parser import UsageError, parse_arguments
from surefoot.errors import SurefootError
from surefoot.server.configuration import configure
from surefoot.server.protocols.llama_server.line_limits import LineLimits

GREEDY = {"temperature": 0, "n_predict": 6, "logit_bias": BIAS}


def chunks_of(response):
    return [json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line]


@pytest.fixture(scope="module")
def server(own_surroundings, chat_path, tmp_path_factory):
    words = "-a tiny -c 512 -ngl 0 -np 4 --jinja -fa on --temp 0 --top-k 7 -n 5 --api-key sesame"
    cache = str(tmp_path_factory.mktemp("cache"))
    with serving("-m", chat_path, *words.split(), key="sesame", SUREFOOT_CACHE=cache) as running:
        yield running


def test_a_completion_whole_and_streamed(server, library):
    text = text_of(library("Hi", max_tokens=6, temperature=0, logit_bias=BIAS))
    whole = server.answer("/completion", prompt="Hi", **GREEDY, return_tokens=True, n_probs=2)
    assert (whole["content"], whole["stop_type"], whole["truncated"]) == (text, "limit", False)
    assert whole["tokens"] == [each["id"] for each in whole["completion_probabilities"]]
    assert library.detokenize(whole["tokens"]).decode() == text
    assert whole["timings"]["predicted_n"] == whole["tokens_predicted"] == 6
    with server.stream("/completion", prompt="Hi", **GREEDY) as response:
        *parts, last = chunks_of(response)
    assert "".join(part["content"] for part in parts) == text
    assert [token for part in (*parts, last) for token in part["tokens"]] == whole["tokens"]
    assert ([part["stop"] for part in parts], last["stop"]) == ([False] * len(parts), True)


def test_each_form_of_prompt(server):
    ids = server.answer("/tokenize", content="Hi there", add_special=True)["tokens"]
    prompts = ["Hi there", ids, ["Hi", *ids[-6:]], {"prompt_string": "Hi there"}]
    answers = server.answer("/completion", prompt=prompts, n_cmpl=2, **GREEDY)
    assert [each["index"] for each in answers] == list(range(8))
    assert len({(each["content"], each["tokens_evaluated"]) for each in answers}) == 1


def test_how_a_completion_ends(server):
    fields = ["content", "stop_type", "stopping_word", "generation_settings/n_predict", "no/such"]

    def ending(**body):
        return list(
            server.answer("/completion", prompt="a", response_fields=fields, **body).values()
        )

    with server.hooks.set("script", "f():\n  x\n\n  y\nz"):
        assert ending(n_predict=99) == ["f():\n  x\n\n  y\nz", "eos", "", 99]
        assert ending(n_predict=-1) == ["f():\n", "limit", "", 5]
        assert ending(n_predict=99, stop=["x"]) == ["f():\n  ", "word", "x", 99]
        assert ending(n_predict=99, n_indent=2) == ["f():\n  x\n\n  y\n", "limit", "", 99]
        assert ending(n_predict=0) == ["", "limit", "", 0]


def test_a_time_limit_spares_the_first_line():
    limits = LineLimits(0, 1e-9)
    assert (limits.passed("one"), limits.is_reached) == ("one", False)
    assert (limits.passed("\n"), limits.is_reached) == ("\n", True)


def test_biases_and_formats(server):
    def content(**body):
        return server.answer("/completion", prompt="a", **body)["content"]

    assert content(logit_bias=[["q", 100]]) == content(logit_bias={"113": 100}) == "qqqqq"
    assert content(grammar="root ::= [78]{3}", logit_bias=[[ord("7"), False]]) == "888"
    assert json.loads(content(json_schema={"enum": [7]})) == 7


def test_tokens_and_templates(server):
    text = "\xe9<|im_end|>"
    pieces = server.answer("/tokenize", content=text, with_pieces=True)["tokens"]
    assert [each["piece"] for each in pieces] == [[195], [169], "<|im_end|>"]
    assert server.answer("/detokenize", tokens=[195, 169, TURN_END]) == {"content": text}
    assert TURN_END not in server.answer("/tokenize", content=text, parse_special=False)["tokens"]
    prompt = server.answer("/apply-template", messages=HI)["prompt"]
    assert prompt == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


def test_flags_are_defaults_on_every_route(server):
    props = server.http.get("/props").json()
    usual = props["default_generation_settings"]
    assert [usual["params"][key] for key in ("temperature", "top_k", "n_predict")] == [0, 7, 5]
    assert (usual["n_ctx"], props["model_alias"], props["model_path"]) == (512, "tiny", "chat.gguf")
    with server.hooks.set("script", "0123456789"):
        assert text_of(server.answer("/v1/chat/completions", messages=HI)) == "01234"
        assert server.ollama.chat("tiny", HI).message.content == "01234"
        assert server.ollama.chat("tiny", HI, options={"num_predict": 2}).message.content == "01"


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openais_routes_without_v1(server):
    with openai.OpenAI(base_url=server.url, api_key="sesame", max_retries=0) as client:
        assert [each.id for each in client.models.list()] == [client.models.retrieve("tiny").id]
        assert client.chat.completions.create(model="tiny", messages=HI).choices
        assert client.completions.create(model="tiny", prompt="Hi").choices
        assert client.responses.create(model="tiny", input="Hi").usage.output_tokens
        [vector] = client.embeddings.create(model="tiny", input="Hi").data
    assert "content" in server.answer("/completions", prompt="Hi")
    for path in ("/embedding", "/embeddings"):
        [own] = server.answer(path, content="Hi")
        np.testing.assert_allclose(own["embedding"], [vector.embedding], atol=1e-6)
    [taxicab] = server.answer("/embedding", content=["Hi"], embd_normalize=1)
    assert np.abs(taxicab["embedding"]).sum() == pytest.approx(1)


def test_health_tells_a_stranger_only_the_status(server):
    for path in ("/health", "/v1/health"):
        assert httpx.get(server.url + path, verify=False).json() == {"status": "ok"}
    assert httpx.get(f"{server.url}/props", verify=False).json()["error"]["code"] == 401
    assert server.health()["name"] == "tiny"


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/completion", {}, "Bad prompt"),
        ("/completion", {"prompt": "7" * 600}, "exceed_context_size_error"),
        ("/completion", {"prompt": ["a", 10**12]}, "out of range"),
        ("/completion", {"prompt": "a", "dry_multiplier": 1}, "dry_multiplier"),
        ("/completion", {"prompt": "a", "logit_bias": [[1]]}, "logit_bias"),
        ("/tokenize", {"content": {"prompt_string": "a", "multimodal_data": ["b"]}}, "no tokens"),
        ("/infill", {"input_prefix": "a", "input_suffix": ""}, "fill in the middle"),
        ("/detokenize", {"tokens": [-1]}, "out of range"),
    ],
)
def test_bad_requests(server, path, body, words):
    response = server.post(path, **body)
    assert response.json()["error"]["code"] == response.status_code == 400
    assert words in response.text


def configured(line):
    given = vars(parse_arguments(["serve", *map(str, line.split())]))
    flags = {key: value for key, value in given.items() if value is not None and key != "execute"}
    flags = llama_server_flags.as_settings(flags)
    assert flags.pop("models") == []
    return configure(flags)


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        (
            "-hf a/b:Q8_0 -ngl all -ctk q8_0",
            {"model": "hf.co/a/b:Q8_0", "n_gpu_layers": -1, "type_k": 8},
        ),
        ("-hf a/b -hff c.gguf -fa auto", {"model": "c.gguf", "hf_model_repo_id": "a/b"}),
        ("-m m -dev CUDA1 -ot exps=CPU --dry-multiplier 0.0 -ub 512", {"device": "cuda:1"}),
        ("-m m --embeddings --pooling cls --reranking -dev none", {"pooling_type": 2}),
        ("-m m --samplers top_k;temperature -r a -r b", {"top_p": 1, "stop": ["a", "b"]}),
        ("-m m --lora-scaled a/x.gguf:0.5,y.gguf:2", {"lora_scales": {"x": 0.5, "y": 2}}),
        ("-m m --mirostat 2 --mirostat-lr 0.5", {"mirostat_mode": 2, "mirostat_eta": 0.5}),
        ("-m m --chat-template llama3 --reasoning-format auto", {"chat_format": "llama-3"}),
        ("-m m --reasoning-budget 0", {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
def test_usual_command_lines(line, settings):
    [model] = configured(line).models
    assert {key: getattr(model, key) for key in settings} == settings


def test_files_as_windows_saves_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbf# Mine\r\nsesame\r\n")
    (tmp_path / "t").write_bytes(b"\xef\xbb\xbf{{ a }}\r\n!")
    found = configured("-m m --api-key-file key --chat-template-file t")
    assert found.server.api_key == "sesame"
    assert found.models[0].kv_overrides == {"tokenizer.chat_template": "{{ a }}\n!"}
    assert configured("--temp 0.25").found_models.temperature == 0.25


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--dry-multiplier 0.8", "--dry-multiplier is not supported"),
        ("--context-shift", "--context-shift is not supported"),
        ("--mmproj-url a.gguf", "name it with --mmproj"),
        ("-ctk q4_0", "f16"),
        ("--reasoning-budget 100", "only turn thinking off"),
        ("--samplers temperature;top_k", "only in the order"),
        ("-hf a/b", "keep one"),
        ("--api-key-file missing", "Cannot read missing"),
    ],
)
def test_flags_that_cannot_be_followed(line, words):
    with pytest.raises((UsageError, SurefootError), match=words):
        configured(f"-m m {line}")


@pytest.mark.full
def test_reranking_in_both_shapes(bert_path):
    query, texts = "Hi", ["one", "two", "three"]
    with serving("-m", bert_path, "--reranking") as server:
        usual = server.answer("/v1/rerank", query=query, documents=texts)
        for path in ("/rerank", "/reranking", "/v1/reranking"):
            assert server.answer(path, query=query, documents=texts) == usual
        plain = server.answer("/rerank", query=query, texts=texts, return_text=True, top_n=2)
    assert plain == [
        {"index": each["index"], "score": each["relevance_score"], "text": texts[each["index"]]}
        for each in usual["results"][:2]
    ]


@pytest.mark.full
def test_a_sentencepiece_prompt_reads_as_its_chat_does(tmp_path):
    from support.hf_models import make_llama_folder
    from support.hub_server import stand_in_hub

    make_llama_folder(folder := tmp_path / "model", tokenizer="spm")
    (template := tmp_path / "t").write_text(
        "{% for m in messages %}{{ bos_token }}[{{ m.content }}]{{ eos_token }}{% endfor %}the"
    )
    turns = [*HI, {"role": "assistant", "content": " the"}, *HI]
    with stand_in_hub(tmp_path) as hub:
        hub.publish("maker/model", {path.name: path.read_bytes() for path in folder.iterdir()})
        with serving("-hf", "maker/model", "--chat-template-file", template) as server:
            prompt = server.answer("/apply-template", messages=turns)["prompt"]
            chat = server.answer(
                "/chat/completions", model="maker/model", messages=turns, max_tokens=1
            )
            completion = server.answer("/completion", prompt=prompt, n_predict=1)
    assert prompt == "[Hi]<|im_end|><s>[ the]<|im_end|><s>[Hi]<|im_end|>the"
    assert completion["tokens_evaluated"] == chat["usage"]["prompt_tokens"]
