"""Adapters that are loaded, swapped, scaled and stacked on a running model."""

import asyncio
import copy
import pickle
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from support.decoding import assert_same_bits, random_tokens
from support.hf_families import FAMILIES
from support.numpy_llama import assert_matches_numpy
from support.replies import NO_END
from support.scheduling import load_with_least_cache, record_batches
from support.scoring import TOKENS, scores_of
from support.tiny_adapter import TinyAdapter
from support.tiny_bert import TinyBert
from support.tiny_gguf import SMALL, Tensor, TinyModel
from surefoot import AsyncLlama, Llama, LlamaDiskCache, LlamaRAMCache
from surefoot.errors import (
    InvalidArgumentError,
    ModelFileError,
    ModelNotFoundError,
    SavedStateError,
    UnsupportedFeatureError,
)
from surefoot.native.model_file import ModelFile

BASE = TinyModel("F32", SMALL)
A, B = TinyAdapter(BASE), TinyAdapter(BASE, rank=7, format="F16", seed=2)
CHOICES = [[], "a", "b", {"a": 0.5}, {"a": 0.5, "b": -0.25}]
PROMPT = random_tokens(90, seed=5)  # Long enough for jobs to wait for each other's prefixes.


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    return {"a": A.write(folder / "a.gguf"), "b": B.write(folder / "b.gguf")}


@pytest.fixture
def load(tiny_path, files):
    return lambda **options: Llama(tiny_path, device="cpu", **{"lora_adapters": files} | options)


def scores(llm):
    llm.reset()
    llm.eval(TOKENS)
    return llm.scores.copy()


def request(seen, **options):
    """`seen` gains the logits of each token of the reply."""

    def record(_, logits):
        seen.append(logits.copy())
        return logits

    usual = {"prompt": PROMPT, "max_tokens": 6, "seed": 1, "logit_bias": NO_END}
    return usual | {"logits_processor": record} | options


def reply(llm, **options):
    llm(**request(seen := [], **options))
    return np.array(seen)


@pytest.fixture(scope="module")
def alone(tiny_path, files):
    """The reply for each choice, from a model that has run nothing else."""
    return [reply(Llama(tiny_path, device="cpu", lora_adapters=files), lora=c) for c in CHOICES]


def test_a_choice_is_a_model_that_was_loaded_with_it(tiny_path, files, alone):
    loaded = [{}, {"lora_path": files["a"]}, {"lora_path": files["b"]}]
    loaded.append({"lora_path": files["a"], "lora_scale": 0.5})
    for options, expected in zip(loaded, alone, strict=False):
        assert_same_bits(reply(Llama(tiny_path, device="cpu", **options)), expected)
    assert len({each.tobytes() for each in alone}) == len(CHOICES)


def test_a_stack_is_the_sum_of_its_changes(load, kernel_set):
    llm = load(logits_all=True)
    llm.set_lora({"b": -0.25, "a": 0.5})
    second = copy.copy(B)
    second.base = A.merged(0.5)
    assert_matches_numpy(scores(llm), second.merged(-0.25), TOKENS)


def test_a_stack_from_the_start(load, alone):
    assert_same_bits(reply(load(lora_scales=CHOICES[4])), alone[4])
    with pytest.raises(InvalidArgumentError, match="'c', which lora_adapters lacks"):
        load(lora_scales={"c": 1})


def test_swapping_leaves_no_trace(load, tiny_path, files, tmp_path):
    llm = load(lora_adapters=None, lora_path=files["a"], logits_all=True)
    [before] = llm.placement
    late = llm.load_lora(files["b"])
    assert [(each.id, each.name, each.scale) for each in llm.lora_adapters] == [
        (0, "a", 1),
        (1, "b", 0),
    ]
    assert llm.placement[0].weight_bytes > before.weight_bytes
    assert_same_bits(scores(llm), scores_of(tiny_path, lora_path=files["a"]))
    llm.set_lora(late.id)
    llm.unload_lora("a")
    assert_same_bits(scores(llm), scores_of(tiny_path, lora_path=files["b"]))
    llm.unload_lora("b")
    assert llm.placement[0].weight_bytes == before.weight_bytes
    llm.load_state(llm.save_state())
    assert_same_bits(scores(llm), scores_of(tiny_path))


def test_a_file_that_is_trained_again(load, tiny_path, files, tmp_path):
    llm = load(lora_adapters=None, logits_all=True)
    llm.set_cache(LlamaRAMCache())
    for adapter, name in ((A, "a"), (B, "b")):
        llm.load_lora(adapter.write(tmp_path / "latest.gguf"))
        expected = reply(Llama(tiny_path, device="cpu", lora_path=files[name]))
        assert_same_bits(reply(llm, lora="latest"), expected)
        llm.unload_lora("latest")


@pytest.mark.parametrize("kind", ["plain", "recents", "small cache", "ram", "disk"])
def test_no_cache_mixes_choices(load, tiny_path, files, alone, tmp_path, kind):
    llm = load_with_least_cache(tiny_path, lora_adapters=files) if kind == "small cache" else load()
    if kind == "recents":
        llm.core_model.scheduler.keep_conversations(8)
    llm.set_cache({"ram": LlamaRAMCache(), "disk": LlamaDiskCache(tmp_path)}.get(kind))
    for choice, expected in zip(CHOICES * 2, alone * 2, strict=True):
        assert_same_bits(reply(llm, lora=choice), expected)
    seen = [[] for _ in CHOICES * 2]
    llm.batch([request(each, lora=choice) for each, choice in zip(seen, CHOICES * 2, strict=True)])
    for each, expected in zip(seen, alone * 2, strict=True):
        assert_same_bits(np.array(each), expected)


@pytest.mark.full
@pytest.mark.parametrize("family", ["qwen35", "gemma3"])
def test_no_checkpoint_mixes_choices(tmp_path, family):
    path = FAMILIES[family].gguf(tmp_path)
    with closing(ModelFile(path)) as file:
        matrices = [each for each in file.tensors() if "ffn_up" in each.name]
        base = SimpleNamespace(
            metadata=file.metadata, tensors={t.name: Tensor.of(file.decode(t)) for t in matrices}
        )
    files = {k: TinyAdapter(base, seed=ord(k)).write(tmp_path / f"{k}.gguf") for k in "ab"}
    # Its repeats are guessed, and recurrent layers go back after a wrong guess.
    options = {"prompt": random_tokens(30, seed=1) * 3, "max_tokens": 20, "logit_bias": None}
    llm, *others = (Llama(path, device="cpu", lora_adapters=files) for _ in range(6))
    alone = [reply(each, lora=c, **options) for each, c in zip(others, CHOICES, strict=True)]
    for choice, expected in zip(CHOICES, alone, strict=True):
        assert_same_bits(reply(llm, lora=choice, **options), expected)
    seen = [[] for _ in CHOICES]
    llm.batch([request(each, lora=c, **options) for each, c in zip(seen, CHOICES, strict=True)])
    for each, expected in zip(seen, alone, strict=True):
        assert_same_bits(np.array(each), expected)


@pytest.mark.parametrize("kind", ["recents", "ram"])
def test_each_choice_reuses_its_own_prefix(load, monkeypatch, kind):
    llm = load(speculate=False)
    if kind == "recents":
        llm.core_model.scheduler.keep_conversations(8)
    else:
        llm.set_cache(LlamaRAMCache())
    for choice in CHOICES:
        reply(llm, lora=choice)
    batches = record_batches(monkeypatch)
    for choice in [{"a": 0}, [{"id": 0}], {1: 1.0}, [{"name": "a", "scale": 0.5}]]:
        reply(llm, lora=choice)
    assert max(map(len, batches)) == 1


def test_choices_take_turns_and_equal_ones_share_steps(load, monkeypatch):
    order, batches = [], record_batches(monkeypatch)

    def noting(name):
        return lambda _, logits: order.append(name) or logits

    prompts = [{"lora": name, "logits_processor": noting(name), "prompt": [5]} for name in "aab"]
    load(speculate=False).batch(prompts, max_tokens=5, logit_bias=NO_END)
    assert "".join(order) == "aab" * 5
    assert list(map(len, batches)) == [2, 1] * 5


def test_a_stream_keeps_the_choice_that_it_began_with(load, alone):
    llm = load()
    llm.set_lora("a")
    stream = llm(**request(seen := [], stream=True))
    next(stream)
    llm.set_lora("b")
    assert_same_bits(reply(llm), alone[2])
    list(stream)
    assert_same_bits(np.array(seen), alone[1])


def test_unloading_fails_only_the_calls_that_use_it(load, alone):
    llm = load()
    doomed = llm(PROMPT, max_tokens=100, logit_bias=NO_END, stream=True, lora="a")
    other = llm(**request(seen := [], stream=True, lora="b"))
    next(doomed), next(other)
    llm.unload_lora("a")
    with pytest.raises(InvalidArgumentError, match="no longer loaded"):
        list(doomed)
    list(other)
    assert_same_bits(np.array(seen), alone[2])


def test_evaluated_tokens_follow_a_new_choice(load, tiny_path, files):
    llm, expected = load(logits_all=True), scores_of(tiny_path, lora_path=files["a"])
    llm.eval(TOKENS[:30])
    llm.set_lora("a")
    assert llm.sample(temp=0) == expected[29].argmax()
    assert_same_bits(llm.scores, expected[:30])
    llm.set_lora(None)
    llm.eval(TOKENS[30:])
    assert_same_bits(llm.scores, scores_of(tiny_path))


def test_a_state_belongs_to_its_choice(load, tiny_path, files, alone):
    with Llama(tiny_path, device="cpu", lora_path=files["b"]) as fixed:
        fixed.eval(PROMPT[:50])
        state = fixed.save_state()
    llm = load()
    with pytest.raises(SavedStateError, match="adapter"):
        llm.load_state(state)
    llm.set_lora("b")
    llm.load_state(state)
    assert_same_bits(reply(llm, lora="a"), alone[1])
    own = llm.save_state()
    for choice, expected in zip(CHOICES, alone, strict=True):
        llm.load_state(own)
        assert_same_bits(reply(llm, lora=choice), expected)
    with pytest.raises(SavedStateError, match="adapter"):
        load().load_state(own)


def test_scores_and_async_calls(load, tiny_path, files):
    choices, fixed = [[5, 6, 7], [8]], Llama(tiny_path, device="cpu", lora_path=files["a"])
    expected = fixed.score(PROMPT, choices)
    assert load().score(PROMPT, choices, lora="a") == expected != load().score(PROMPT, choices)
    assert asyncio.run(AsyncLlama(load()).score(PROMPT, choices, lora="a")) == expected
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5, "seed": 1}
    chat |= {"logprobs": True, "logit_bias": NO_END}
    actual = asyncio.run(AsyncLlama(load()).create_chat_completion(**chat, lora="a"))
    assert actual["choices"] == fixed.create_chat_completion(**chat)["choices"]


def test_an_encoder(tmp_path):
    adapter = TinyAdapter(TinyBert())
    path, file = adapter.base.write(tmp_path / "bert.gguf"), adapter.write(tmp_path / "a.gguf")
    llm = Llama(path, device="cpu", lora_adapters={"a": file})
    assert llm.embed("a cat", lora="a") == Llama(path, device="cpu", lora_path=file).embed("a cat")
    assert llm.embed("a cat") == Llama(path, device="cpu").embed("a cat")


def test_a_pickle_has_the_adapters_and_the_choice(load, files, alone):
    llm = load(lora_adapters=None, lora_path=files["a"])
    llm.load_lora(files["b"])
    llm.set_lora(CHOICES[4])
    assert_same_bits(reply(pickle.loads(pickle.dumps(llm))), alone[4])
    llm.unload_lora("a")
    llm.set_lora("b")
    assert_same_bits(reply(pickle.loads(pickle.dumps(llm))), alone[2])


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("c", r"no LoRA adapter 'c'. The model has 'a' \(id 0\), 'b' \(id 1\)"),
        (2, "no LoRA adapter 2"),
        (True, "no LoRA adapter True"),
        (["a", 0], "'a' twice"),
        ({"a": float("nan")}, "scale must be a number"),
        ({"a": 101}, "from -100 to 100"),
        ({"a": "1"}, "scale must be a number"),
        ([{"path": "a.gguf"}], "needs the id or the name"),
    ],
)
def test_a_bad_choice(load, choice, message):
    llm = load()
    for use in (llm.set_lora, lambda lora: llm("Hi", lora=lora, stream=True)):
        with pytest.raises(InvalidArgumentError, match=message):
            use(choice)


def test_a_failed_load_changes_nothing(load, files, alone, tmp_path):
    llm, misfit = load(), TinyAdapter(BASE)
    last = "blk.1.ffn_down.weight.lora_a"
    misfit.tensors[last] = misfit.tensors["token_embd.weight.lora_a"]
    with pytest.raises(ModelFileError, match=rf"misfit\.gguf.*{last}"):
        llm.load_lora(misfit.write(tmp_path / "misfit.gguf"))
    with pytest.raises(ModelNotFoundError):
        llm.load_lora(tmp_path / "absent.gguf")
    with pytest.raises(InvalidArgumentError, match="loaded already"):
        llm.load_lora(files["a"])
    assert len(llm.lora_adapters) == 2
    assert_same_bits(reply(llm, lora=CHOICES[4]), alone[4])


def test_a_handler_cannot_drop_the_choice_in_silence(load):
    with pytest.raises(UnsupportedFeatureError, match="set_lora"):
        load(chat_handler=lambda **_: {}).create_chat_completion([], lora="a")
