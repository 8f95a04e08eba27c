"""Log-probabilities, against logits from the engine with no scheduler in between."""

import numpy as np
import pytest

from support.decoding import logits_of, open_context, random_tokens
from support.numpy_llama import log_softmax
from support.replies import NO_END, VISIBLE, saying, text_of
from support.scheduling import load_with_least_cache, record_batches
from support.tiny_gguf import END_OF_TEXT, SMALL, TURN_START, TinyModel
from surefoot import Llama
from surefoot.scheduler import batching

CHAT = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def expected(tiny_path):
    """For each token after the first, the log-probabilities of all that could stand there."""
    context = open_context(tiny_path)
    return lambda tokens: log_softmax(logits_of(context, tokens[:-1]).astype(float))


def table_of(reply):
    """Of a completion, or joined from its chunks."""
    if isinstance(reply, dict):
        return reply["choices"][0]["logprobs"]
    tables = list(filter(None, map(table_of, reply)))
    return {name: [value for table in tables for value in table[name]] for name in tables[0]}


def test_they_are_the_models_own_whatever_the_sampler_does(llm, expected):
    prompt, said = list(b"Hello"), b"a quiz"
    reply = llm(prompt, logprobs=3, temperature=0.3, logits_processor=saying(said))
    table, rows = table_of(reply), expected([*prompt, *said])[len(prompt) - 1 :]
    assert table["tokens"] == list(said.decode())
    assert table["text_offset"] == list(range(5, 11))
    np.testing.assert_allclose(table["token_logprobs"], rows[range(6), list(said)], atol=1e-5)
    for alternatives, row, token in zip(table["top_logprobs"], rows, said, strict=True):
        wanted = {}
        for other in [*np.argsort(-row)[:3], token]:
            wanted.setdefault(llm.detokenize([other]).decode(errors="ignore"), row[other])
        assert list(alternatives) == list(wanted)
        assert alternatives == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(("count", "size"), [(0, 1), (10**6, 170)])
def test_the_number_of_alternatives(llm, count, size):
    [alternatives] = table_of(llm("a", logprobs=count, max_tokens=1, logit_bias=VISIBLE))[
        "top_logprobs"
    ]
    assert len(alternatives) == size  # Bytes that are no character have one empty text.


@pytest.mark.parametrize("cached", [0, 100, 300])
def test_echo_scores_the_prompt_without_keeping_its_logits(llm, expected, monkeypatch, cached):
    monkeypatch.setattr(batching, "CALL_SECONDS", 1e9)
    prompt = random_tokens(300)
    llm.eval(prompt[:cached])
    batches = record_batches(monkeypatch)
    table = table_of(llm(prompt, echo=True, logprobs=1, logits_processor=saying("!")))
    assert max(map(len, batches)) <= batching.MOST_LOGIT_ROWS
    assert table["token_logprobs"][0] is table["top_logprobs"][0] is None
    tokens = [*prompt, ord("!")]
    wanted = expected(tokens)[range(300), tokens[1:]]
    np.testing.assert_allclose(table["token_logprobs"][1:], wanted, atol=1e-5)


@pytest.mark.parametrize("adds_bos", [False, True])
def test_offsets_point_into_the_echoed_text(tmp_path, adds_bos):
    model = TinyModel("F32", SMALL, metadata={"tokenizer.ggml.add_bos_token": adds_bos})
    llm = Llama(model.write(tmp_path / "m.gguf"), device="cpu")
    prompt = "<|endoftext|>é ab<|im_start|>c"
    reply = llm(prompt, echo=True, logprobs=0, logits_processor=saying("d🦙e"))
    text, table = text_of(reply), table_of(reply)
    assert len(table["tokens"]) == reply["usage"]["total_tokens"] - adds_bos
    placed = dict(zip(table["tokens"], table["text_offset"], strict=True))
    assert {token: text.rindex(token) for token in ("ab", "c", "d", "e")}.items() <= placed.items()


@pytest.mark.parametrize("echo", [False, True])
@pytest.mark.parametrize(
    ("said", "stop", "tokens"),
    [("aé🦙b", None, 8), ("abEN.END.", "END", 5), ("abEN", "END", 4), (b"a\xc3", None, 2)],
)
def test_a_stream_joins_to_the_whole(llm, echo, said, stop, tokens):
    options = {"echo": echo, "logprobs": 2, "stop": stop}
    whole = table_of(llm("Hi", **options, logits_processor=saying(said)))
    assert len(whole["tokens"]) == tokens + 2 * echo
    assert table_of(list(llm("Hi", **options, logits_processor=saying(said), stream=True))) == whole


def test_a_replay_scores_each_token_once(tiny_path, llm):
    prompts = [random_tokens(100, seed) for seed in range(3)]
    options = {"echo": True, "logprobs": 1, "max_tokens": 100, "seed": 1, "logit_bias": NO_END}
    replies = load_with_least_cache(tiny_path).batch(prompts, **options)
    assert list(map(table_of, replies)) == [table_of(llm(each, **options)) for each in prompts]


def test_chat(llm, expected):
    def chat(**options):
        return llm.create_chat_completion(CHAT, logits_processor=saying("é!"), **options)

    assert chat()["choices"][0]["logprobs"] is None
    entries = chat(logprobs=True, top_logprobs=2)["choices"][0]["logprobs"]["content"]
    rows = expected([*llm.eval_tokens, 0])[-4:-1]
    assert [entry["bytes"] for entry in entries] == [[0xC3], [0xA9], [0x21]]
    for entry, row in zip(entries, rows, strict=True):
        assert entry["logprob"] == pytest.approx(row[entry["bytes"][0]], abs=1e-5)
        top = [other["logprob"] for other in entry["top_logprobs"]]
        assert top == pytest.approx(np.sort(row)[:-3:-1], abs=1e-5)
    chunks = [chunk["choices"][0] for chunk in chat(logprobs=True, top_logprobs=2, stream=True)]
    assert [e for c in chunks if c["logprobs"] for e in c["logprobs"]["content"]] == entries
    assert chat(logprobs=True)["choices"][0]["logprobs"]["content"][0]["top_logprobs"] == []


def test_a_control_token_is_scored_but_has_no_text(llm):
    reply = llm([END_OF_TEXT], logprobs=0, max_tokens=2, logit_bias={TURN_START: np.inf})
    assert (text_of(reply), table_of(reply)["tokens"]) == ("", ["", ""])


def test_logits_to_logprobs():
    logits = [[1, 2, -np.inf], [1e4, 0, 1e4]]
    half = np.log(0.5)
    wanted = [[-np.log1p(np.e), -np.log1p(1 / np.e), -np.inf], [half, half - 1e4, half]]
    np.testing.assert_allclose(Llama.logits_to_logprobs(logits), wanted, rtol=1e-6)
    np.testing.assert_allclose(Llama.logits_to_logprobs(np.transpose(logits), 0).T, wanted, 1e-6)
